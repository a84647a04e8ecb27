//! The steps that need memory of their own, or have work to do after the C call.

use tutti_engine::{Class, Result};

use super::binding::{Length, Step, Way, Width};
use super::{Call, Temporaries, read, sentinels, write};
use crate::abi::constants::{CommKey, IN_PLACE, UNDEFINED, WinKey};
use crate::abi::{Abi, Kind, Named, Word};
use crate::communicators::Communicator;
use crate::errors::codes::of_class;
use crate::handle::Handle;
use crate::languages::fortran as callbacks;

/// Stands in for a result until C writes it. It is no handle.
const UNWRITTEN: Word = Word::MIN;

impl Temporaries {
    /// Keeps an array until the call is over, and returns its address.
    pub(super) fn keep(&mut self, mut array: Vec<Word>) -> Word {
        let address = array.as_mut_ptr() as Word;
        self.arrays.push(array);
        address
    }

    fn value(&mut self, index: usize, value: Word) -> Word {
        self.values[index] = value;
        &raw mut self.values[index] as Word
    }
}

/// The address of an element of an array of default `INTEGER`s.
fn element(array: Word, index: usize) -> Word {
    array + (index * size_of::<i32>()) as Word
}

/// What C is to find where it may write the handle that Fortran has at `place`.
#[inline(always)]
pub(super) fn handle_for_c(kind: Kind, way: Way, place: Word) -> Word {
    if way == Way::Out { UNWRITTEN } else { kind.from_fortran(read(place)) }
}

/// Writes the handle that C has left, unless it is unchanged, for then it may be a constant.
#[inline(always)]
pub(super) fn hand_back(kind: Kind, way: Way, place: Word, word: Word) {
    if word != handle_for_c(kind, way, place) {
        write(place, kind.to_fortran(word));
    }
}

fn count_from_one(place: Word, index: i32) {
    write(place, if Word::from(index) == UNDEFINED.get() { index } else { index + 1 });
}

impl Call {
    /// Makes C's argument at `index`. All the simple ones have been made.
    pub(super) fn before(&mut self, index: usize, own: &mut Temporaries) -> Result<Word> {
        let address = self.argument(index);
        Ok(match self.binding.steps()[index] {
            Step::HandleAt(kind, way) => own.value(index, handle_for_c(kind, way, address)),
            Step::Handles(kind, way, length) => own.keep(
                (0..self.length(length)).map(|at| handle_for_c(kind, way, element(address, at))).collect(),
            ),
            Step::Buffer(strided) => own.sections.add(self, address, strided)?,
            Step::Key => self.key(read::<i32>(address).into()),
            Step::Index => own.value(index, UNDEFINED.get()),
            Step::Truncated => own.value(index, UNWRITTEN),
            Step::Widened(length) => {
                let elements = 0..self.length(Length::At(length));
                own.keep(elements.map(|at| read::<i32>(element(address, at)).into()).collect())
            }
            Step::Room => {
                own.value(index, Word::from(read::<i32>(address)) + Word::from(read::<i32>(address) > 0))
            }
            Step::Procedure(width) => callbacks::announce(sentinels::translate(address), width),
            Step::Attribute(Width::Full) => callbacks::announce(read(address), Width::Full),
            Step::Attribute(Width::Narrow) => callbacks::announce(read::<i32>(address).into(), Width::Narrow),
            Step::AttributeOut(Width::Full) => callbacks::announce(address, Width::Full),
            Step::AttributeOut(Width::Narrow) => {
                callbacks::announce(own.value(index, UNWRITTEN), Width::Narrow)
            }
            Step::Detached if !self.selector.is_f08() => own.value(index, 0),
            Step::Text
            | Step::Label
            | Step::TextOut(_)
            | Step::Arguments
            | Step::Commands
            | Step::ArgumentLists => self.text_for_c(index, own),
            Step::Detached | Step::Indices(_) => address,
            Step::Pass | Step::Int | Step::Wide | Step::Special | Step::Handle(_) => self.words[index],
        })
    }

    /// Hands the result at `index` to Fortran.
    pub(super) fn after(&self, index: usize, own: &Temporaries, code: i32) {
        let (address, value) = (self.argument(index), own.values[index]);
        match self.binding.steps()[index] {
            Step::HandleAt(kind, way) => hand_back(kind, way, address, value),
            Step::Handles(kind, way @ (Way::Out | Way::InOut), _) => {
                let array = own.arrays.iter().find(|array| array.as_ptr() as Word == self.words[index]);
                for (at, &word) in array.into_iter().flatten().enumerate() {
                    hand_back(kind, way, element(address, at), word);
                }
            }
            Step::Index => count_from_one(address, value as i32),
            Step::Indices(count) if code == 0 || code == of_class(Class::InStatus) => {
                for at in 0..read::<i32>(self.argument(count.into())).max(0) as usize {
                    count_from_one(element(address, at), read(element(address, at)));
                }
            }
            Step::Room if code == 0 => write(address, (value as i32 - 1).max(0)),
            Step::TextOut(_) => self.text_for_fortran(index),
            step @ (Step::Truncated | Step::Procedure(_) | Step::Attribute(_) | Step::AttributeOut(_)) => {
                callbacks::withdraw();
                if matches!(step, Step::Truncated | Step::AttributeOut(Width::Narrow)) && value != UNWRITTEN {
                    write(address, value as i32);
                }
            }
            _ => {}
        }
    }

    /// MPICH's predefined keys are one more in Fortran than in C.
    fn key(&self, key: Word) -> Word {
        let is_predefined = |key| CommKey::from_value(key).is_some() || WinKey::from_value(key).is_some();
        key - Word::from(self.abi == Abi::Mpich && is_predefined(key - 1))
    }

    fn communicator(&self) -> Option<(usize, Handle<Communicator>)> {
        let (index, holder) = self.holder()?;
        Some((index, Handle::from_word(holder.word, "").ok()?))
    }

    /// Whether this rank is the root, whose argument comes just before the communicator.
    pub(super) fn is_root(&self) -> bool {
        self.communicator().is_some_and(|(index, comm)| self.words[index - 1] == comm.rank().0.into())
    }

    /// It is 0 if the arguments that it depends on are wrong, which C will report.
    pub(super) fn length(&self, length: Length) -> usize {
        let comm = || self.communicator().map(|(_, comm)| comm);
        let neighbours = || comm().and_then(|comm| comm.topology.as_ref()?.neighbours(comm.rank()).ok());
        let found = match length {
            Length::AtRoot(_) if !self.is_root() => None,
            Length::At(index) | Length::AtRoot(index) => self.words[usize::from(index)].try_into().ok(),
            Length::Receivers if self.words[0] == IN_PLACE.get() => None,
            Length::Receivers | Length::Senders => {
                comm().map(|comm| comm.remote_group().unwrap_or(comm.group()).size())
            }
            Length::Destinations => neighbours().map(|all| all.destinations.len()),
            Length::Sources => neighbours().map(|all| all.sources.len()),
        };
        found.unwrap_or(0)
    }
}
