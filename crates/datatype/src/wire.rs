//! A compact encoding of a datatype's layout, for the target of a one-sided operation.
//!
//! Numbers are LEB128, signed ones in zigzag form. The first is a kind: a named type stops at its
//! index; any other goes on with its element, lower bound, extent and layout tree in prefix order.

use crate::layout::{Draft, Layout, Part, Shape};
use crate::{Datatype, Error, Predefined, Result};

const DERIVED: usize = Predefined::ALL.len();
const DENSE: usize = 0;
const REPEAT: usize = 1;
const LIST: usize = 2;

fn put(out: &mut Vec<u8>, mut value: usize) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn put_signed(out: &mut Vec<u8>, value: isize) {
    put(out, ((value << 1) ^ (value >> (isize::BITS - 1))) as usize);
}

fn put_layout(out: &mut Vec<u8>, root: &Layout) {
    // The parts that each unfinished list has left.
    let (mut next, mut lists) = (Some(root), Vec::<&[Part]>::new());
    while let Some(layout) = next.take() {
        put_signed(out, layout.offset);
        match layout.shape() {
            Shape::Dense => [DENSE, layout.size].into_iter().for_each(|value| put(out, value)),
            Shape::Repeat(repeat) => {
                [REPEAT, repeat.count].into_iter().for_each(|value| put(out, value));
                put_signed(out, repeat.stride);
                next = Some(&repeat.item);
                continue;
            }
            Shape::List(parts) => {
                [LIST, parts.len()].into_iter().for_each(|value| put(out, value));
                lists.push(parts);
            }
        }
        next = lists.last_mut().and_then(|parts| parts.split_off_first()).map(|part| &part.layout);
        lists.pop_if(|parts| parts.is_empty());
    }
}

fn take(input: &mut &[u8]) -> Result<usize> {
    let mut value = 0u128;
    for shift in (0..usize::BITS).step_by(7) {
        let byte = input.split_off_first().ok_or(Error::Malformed)?;
        value |= u128::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return value.try_into().map_err(|_| Error::Malformed);
        }
    }
    Err(Error::Malformed)
}

fn take_signed(input: &mut &[u8]) -> Result<i128> {
    take(input).map(|value| (value >> 1) as i128 ^ -((value & 1) as i128))
}

/// A node whose children are still being read.
enum Parent {
    Repeat { count: usize, stride: i128 },
    List { count: usize, members: Vec<Draft> },
}

/// Rebuilds the tree with the constructors' own checks, so that its true bounds are never taken on trust.
fn take_layout(input: &mut &[u8]) -> Result<Draft> {
    let mut parents = Vec::new();
    loop {
        let (offset, shape, count) = (take_signed(input)?, take(input)?, take(input)?);
        let run = match shape {
            DENSE | LIST if count == 0 => Draft::EMPTY,
            DENSE => Draft::bytes(count)?,
            REPEAT => {
                parents.push((offset, Parent::Repeat { count, stride: take_signed(input)? }));
                continue;
            }
            LIST => {
                parents.push((offset, Parent::List { count, members: Vec::new() }));
                continue;
            }
            _ => return Err(Error::Malformed),
        };
        let mut done = run.shifted(offset)?;
        loop {
            done = match parents.pop() {
                None => return Ok(done),
                Some((offset, Parent::Repeat { count, stride })) => {
                    done.repeated(count, stride)?.shifted(offset)?
                }
                Some((offset, Parent::List { count, mut members })) => {
                    members.push(done);
                    if members.len() < count {
                        parents.push((offset, Parent::List { count, members }));
                        break;
                    }
                    Draft::joined(members.into_iter().map(Ok))?.shifted(offset)?
                }
            };
        }
    }
}

impl Datatype {
    /// Appends this type's layout, bounds and [`element`](Self::element) to `out`. A named type takes one byte.
    pub fn encode(&self, out: &mut Vec<u8>) {
        if let Some(named) = self.as_predefined() {
            return put(out, named as usize);
        }
        put(out, DERIVED);
        put(out, self.element().unwrap_or(Predefined::Byte) as usize);
        put_signed(out, self.lb());
        put_signed(out, self.extent());
        put_layout(out, &self.inner().layout);
    }

    /// Takes one encoded type from the front of `input`. Data of mixed types comes back as bytes.
    pub fn decode(input: &mut &[u8]) -> Result<Self> {
        let named =
            |index: usize| Predefined::ALL.get(index).map(|which| which.datatype()).ok_or(Error::Malformed);
        let kind = take(input)?;
        if kind != DERIVED {
            return named(kind).cloned();
        }
        let (element, lb, extent) = (named(take(input)?)?, take_signed(input)?, take_signed(input)?);
        let draft = take_layout(input).and_then(|draft| draft.resized(lb, extent));
        let whole = |draft: &Draft| draft.layout.size.checked_rem(element.size()) == Some(0);
        draft.ok().filter(whole).map(|draft| Self::from_draft(draft, element)).ok_or(Error::Malformed)
    }
}
