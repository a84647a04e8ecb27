//! What a datatype's bytes mean: its sequence of predefined types, counted and hashed.

use smallvec::SmallVec;

use crate::{Datatype, Format, Predefined};

/// A polynomial hash modulo 2^61 - 1. That of a concatenation follows from those of its parts.
#[derive(Clone, Copy)]
struct Hash {
    value: u64,
    /// The base to the power of the sequence's length.
    shift: u64,
}

impl Hash {
    const MODULUS: u64 = (1 << 61) - 1;
    const BASE: u64 = 0x0b54_cda5_8fbb_ee87;
    const EMPTY: Self = Self { value: 0, shift: 1 };

    const fn of(element: Predefined) -> Self {
        Self { value: element as u64 + 1, shift: Self::BASE }
    }

    /// The remainder of a number below the square of the modulus. 2^61 leaves 1, so no division is needed.
    const fn reduce(wide: u128) -> u64 {
        let sum = (wide as u64 & Self::MODULUS) + (wide >> 61) as u64;
        if sum >= Self::MODULUS { sum - Self::MODULUS } else { sum }
    }

    const fn then(self, next: Self) -> Self {
        Self {
            value: Self::reduce(self.value as u128 * next.shift as u128 + next.value as u128),
            shift: Self::reduce(self.shift as u128 * next.shift as u128),
        }
    }

    fn repeated(mut self, mut count: usize) -> Self {
        let mut total = Self::EMPTY;
        while count != 0 {
            if count & 1 == 1 {
                total = total.then(self);
            }
            (self, count) = (self.then(self), count >> 1);
        }
        total
    }
}

/// The sequence of elements in one item.
#[derive(Clone)]
pub(crate) struct Signature {
    /// The one predefined type that all the data has, if so. A pair type counts as one here.
    uniform: Option<Predefined>,
    /// The non-empty members with their counts, where the data is not uniform.
    members: SmallVec<[(Datatype, usize); 1]>,
    elements: usize,
    external_size: usize,
    /// The sequence is `periods` copies of one that has this hash. Few programs ask for the hash of the whole.
    period: Hash,
    periods: usize,
}

impl Signature {
    const EMPTY: Self = Self::named(Predefined::Lb);

    pub const fn named(which: Predefined) -> Self {
        let (uniform, elements, hash) = match which.format() {
            Format::Marker => (None, 0, Hash::EMPTY),
            Format::Pair(value, index) => (Some(which), 2, Hash::of(value).then(Hash::of(index))),
            _ => (Some(which), 1, Hash::of(which)),
        };
        let external_size = which.external_size();
        Self { uniform, members: SmallVec::new_const(), elements, external_size, period: hash, periods: 1 }
    }

    fn hash(&self, count: usize) -> Hash {
        self.period.repeated(self.periods).repeated(count)
    }

    /// The signature of `count` items of `member`, whose total size is known to fit.
    #[inline]
    pub fn repeated(member: &Datatype, count: usize) -> Self {
        let one = &member.inner().signature;
        if member.size() == 0 || count == 0 {
            return Self::EMPTY;
        }
        Self {
            members: match one.uniform {
                Some(_) => SmallVec::new(),
                None => SmallVec::from_buf([(member.clone(), count)]),
            },
            elements: one.elements * count,
            external_size: one.external_size * count,
            periods: one.periods * count,
            ..*one
        }
    }

    /// Gives up the types that it refers to.
    pub fn into_members(self) -> impl Iterator<Item = Datatype> {
        self.members.into_iter().map(|(member, _)| member)
    }

    /// The signature of so many items of each type in turn, whose total size is known to fit.
    pub fn of<'a>(members: impl ExactSizeIterator<Item = (&'a Datatype, usize)>) -> Self {
        let mut all = Self { members: SmallVec::with_capacity(members.len()), ..Self::EMPTY };
        for (member, count) in members.filter(|(member, count)| member.size() != 0 && *count != 0) {
            let signature = &member.inner().signature;
            all.uniform = signature.uniform.filter(|_| all.elements == 0 || all.uniform == signature.uniform);
            all.elements += signature.elements * count;
            all.external_size += signature.external_size * count;
            all.period = all.period.then(signature.period.repeated(signature.periods * count));
            match all.members.last_mut() {
                Some((last, total)) if last == member => *total += count,
                _ => all.members.push((member.clone(), count)),
            }
        }
        if all.uniform.is_some() {
            all.members = SmallVec::new();
        }
        all
    }
}

/// A position in a signature, as so many bytes and so many elements.
#[derive(Clone, Copy, Default)]
struct Position {
    bytes: usize,
    elements: usize,
}

impl Datatype {
    /// The one predefined type that all the data has, if there is data and it has one.
    #[inline]
    pub fn element(&self) -> Option<Predefined> {
        self.inner().signature.uniform
    }

    /// Basic elements in one item. A pair type has two.
    pub fn elements(&self) -> usize {
        self.inner().signature.elements
    }

    /// Bytes that one item takes in the `external32` representation.
    pub fn external_size(&self) -> usize {
        self.inner().signature.external_size
    }

    /// A hash of the type signature of `count` items. It depends on the sequence of basic
    /// elements alone, however that is divided between the type and the count.
    pub fn signature_hash(&self, count: usize) -> u64 {
        self.inner().signature.hash(count).value
    }

    /// As [`Datatype::signature_hash`], for the first `bytes` of a packed stream, unless that splits an element.
    pub fn signature_hash_of(&self, bytes: usize) -> Option<u64> {
        let mut hash = Hash::EMPTY;
        let add = |item: &Self, count| hash = hash.then(item.inner().signature.hash(count));
        let reached = self.advance(bytes, |position| position.bytes, add)?;
        (reached.bytes == bytes).then_some(hash.value)
    }

    /// `MPI_Get_elements`: the elements in the first `bytes` of a packed stream, unless that splits one.
    pub fn elements_in(&self, bytes: usize) -> Option<usize> {
        let reached = self.advance(bytes, |position| position.bytes, |_, _| ())?;
        (reached.bytes == bytes).then_some(reached.elements)
    }

    /// `MPI_Status_set_elements`: the bytes of a packed stream's first `elements`, unless that overflows.
    pub fn bytes_of_elements(&self, elements: usize) -> Option<usize> {
        self.advance(elements, |position| position.elements, |_, _| ()).map(|reached| reached.bytes)
    }

    /// The last boundary between elements whose `measure` is at most `limit`. `pass` sees the items before it.
    fn advance(
        &self,
        limit: usize,
        measure: fn(Position) -> usize,
        mut pass: impl FnMut(&Self, usize),
    ) -> Option<Position> {
        let mut reached = Position::default();
        // Takes up to `most` whole items, and tells whether it took that many.
        let mut take = |item: &Self, most: usize| {
            let step = Position { bytes: item.size(), elements: item.elements() };
            let whole = (limit - measure(reached)).checked_div(measure(step)).unwrap_or(0).min(most);
            reached.bytes = reached.bytes.checked_add(whole.checked_mul(step.bytes)?)?;
            reached.elements += whole * step.elements;
            pass(item, whole);
            Some(whole == most)
        };
        let mut current = self;
        take(current, usize::MAX)?;
        'descend: while current.element().is_none() {
            for (member, count) in &current.inner().signature.members {
                if !take(member, *count)? {
                    current = member;
                    continue 'descend;
                }
            }
            break;
        }
        if let Some(element) = current.element() {
            take(element.datatype(), usize::MAX)?;
            if let Format::Pair(value, _) = element.format() {
                take(value.datatype(), 1)?;
            }
        }
        Some(reached)
    }

    /// The signature of `count` items, as runs of one basic element. Pair types are taken apart.
    pub fn element_runs(&self, count: usize) -> impl Iterator<Item = (Predefined, usize)> + '_ {
        // Each entry is a type, how many items of it are left, and the next member of the current item.
        let mut stack = vec![(self, if self.size() == 0 { 0 } else { count }, 0)];
        std::iter::from_fn(move || {
            loop {
                let (datatype, left, next) = stack.pop()?;
                let members = &datatype.inner().signature.members;
                match datatype.element() {
                    _ if left == 0 => {}
                    Some(element) => {
                        let left = left * (datatype.size() / element.size());
                        match element.format() {
                            Format::Pair(value, index) if value == index => return Some((value, 2 * left)),
                            Format::Pair(value, index) => {
                                stack.extend([(element.datatype(), left - 1, 0), (index.datatype(), 1, 0)]);
                                return Some((value, 1));
                            }
                            _ => return Some((element, left)),
                        }
                    }
                    None if next == members.len() => stack.push((datatype, left - 1, 0)),
                    None => {
                        stack.extend([(datatype, left, next + 1), (&members[next].0, members[next].1, 0)])
                    }
                }
            }
        })
    }
}
