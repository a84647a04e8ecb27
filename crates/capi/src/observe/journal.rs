//! The record that `--check` sends to the launcher, and the objects that the user has yet to free.

use std::collections::{BTreeMap, HashMap};

use tutti_evidence::Report;
use tutti_evidence::journal::{Event, Page};

use super::buffers::Claims;
use super::glossary::Glossary;
use super::{Observer, Visit};
use crate::abi::{FIRST_DYNAMIC, Kind};
use crate::arguments::Passing;
use crate::call::Args;
use crate::handle::{Handle, Object};
use crate::objects::kinds;

const EVENTS_TO_A_PAGE: usize = 4096;

#[derive(Default)]
pub struct Journal {
    events: Vec<Event>,
    /// How many events there have been.
    length: u64,
    /// Whether more than one thread has called MPI, so that the journal's order may not be the program's.
    pub is_threaded: bool,
    pub claims: Claims,
    /// The site that last made an object with each id.
    makers: HashMap<(u8, u32), (Kind, u32)>,
}

/// Whether the object is there, if it is of a kind that must be freed before MPI ends.
fn is_left(kind: Kind, id: u32) -> bool {
    fn has<T: Object>(id: u32) -> bool {
        Handle::<T>::find(id).is_some()
    }
    match kind {
        Kind::Comm => has::<kinds::Comm>(id),
        Kind::Datatype => has::<kinds::Datatype>(id),
        Kind::File => has::<kinds::File>(id),
        Kind::Group => has::<kinds::Group>(id),
        Kind::Message => has::<kinds::Message>(id),
        Kind::Op => has::<kinds::Op>(id),
        Kind::Win => has::<kinds::Win>(id),
        Kind::Errhandler | Kind::Info | Kind::Request | Kind::Session => false,
    }
}

impl Journal {
    /// Adds `event`, and gives its place.
    pub fn push(&mut self, event: Event) -> u64 {
        self.events.push(event);
        self.length += 1;
        self.length - 1
    }

    pub fn is_page_full(&self) -> bool {
        self.events.len() >= EVENTS_TO_A_PAGE
    }

    pub fn turn_page(&mut self, glossary: &mut Glossary) -> Option<Report> {
        let events = Some(std::mem::take(&mut self.events)).filter(|events| !events.is_empty())?;
        Some(Report::Journal {
            page: Page { glossary: glossary.news(), events },
            is_threaded: self.is_threaded,
        })
    }

    /// Notes the objects that a call has made.
    pub(super) fn note_handles(&mut self, visit: &Visit, args: &Args) {
        let call = visit.shape.call;
        for (index, param) in call.params.iter().enumerate() {
            if let (crate::arguments::Shape::Handle(kind), Passing::Out) = (param.shape, param.passing)
                && kind != Kind::Request
                && visit.shape.is_flagged(args)
                && !call.lends_handles
                && let Some(id) = args.raw(index).pointee().and_then(|word| kind.id(word))
                && id >= FIRST_DYNAMIC
            {
                self.makers.insert((kind as u8, id), (kind, visit.site));
            }
        }
    }
}

impl Observer {
    /// Notes what is left when MPI ends with the call at `end`.
    pub(super) fn note_leftovers(&mut self, end: u32) {
        let Some(journal) = &mut self.journal else { return };
        let objects = journal.makers.drain().filter(|&((_, id), (kind, _))| is_left(kind, id));
        let objects = objects.map(|(_, (kind, site))| (site, kind.noun(), false));
        let requests =
            self.messages.take_requests().map(|(site, active)| (site, Kind::Request.noun(), active));
        let mut counts = BTreeMap::<_, u64>::new();
        objects.chain(requests).for_each(|left| *counts.entry(left).or_default() += 1);
        for ((site, noun, active), count) in counts {
            journal.push(Event::Left { site, noun: self.glossary.text(noun), count, active });
        }
        journal.claims = Claims::default();
        journal.push(Event::End { site: end });
    }
}
