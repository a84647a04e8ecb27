//! Reads the arguments of a collective call, for the launcher to compare with the other ranks'.

use tutti_evidence::journal::{Collective, Event, Shares};

use super::buffers::Items;
use super::glossary::Glossary;
use super::shape::Shape;
use super::{Observer, Visit};
use crate::arguments::{Address, Ptr};
use crate::call::{Args, Pattern, Role};
use crate::communicators::Communicator;
use crate::datatypes::Committed;
use crate::handle::Handle;
use crate::operations::Op;

struct Reader<'a> {
    glossary: &'a mut Glossary,
    shape: &'a Shape,
    args: &'a Args<'a>,
    comm: &'a Communicator,
}

impl Reader<'_> {
    /// From the arguments `count` and `datatype`, either of which may be an array with an `s` to its name.
    fn shares(&mut self, count: &str, datatype: &str) -> Option<Shares> {
        let Self { glossary, shape, args, comm } = self;
        let common = shape.get::<Committed>(args, datatype);
        if let Some(count) = shape.get(args, count) {
            return Some(Shares::Same { data: Items::new(glossary, count, common?).whole() });
        }
        let counts = shape.get::<Ptr<usize>>(args, &format!("{count}s"))?;
        let datatypes = shape.get::<Ptr<Committed>>(args, &format!("{datatype}s"));
        let share = |rank| {
            let count = counts.get_at(rank).ok()?;
            // Programs give no datatype for ranks that they send nothing to.
            let none = || Handle::named("MPI_BYTE").ok().filter(|_| count == 0).map(Committed);
            let datatype = common.or_else(none).or_else(|| datatypes?.get_at(rank).ok())?;
            Some(Items::new(glossary, count, datatype).whole())
        };
        Some(Shares::Each { data: (0..comm.size()).map(share).collect::<Option<_>>()? })
    }

    fn side(&mut self, side: &str) -> Option<Shares> {
        self.shape.get::<Address>(self.args, &format!("{side}buf")).filter(|buffer| !buffer.is_in_place())?;
        self.shares(&format!("{side}count"), &format!("{side}type"))
    }

    /// This rank's own among `shares`, for every rank.
    fn own(&self, shares: &Option<Shares>) -> Option<Shares> {
        match shares {
            Some(Shares::Each { data }) => Some(Shares::Same { data: data[self.comm.rank().index()] }),
            same => same.clone(),
        }
    }

    /// What the rank gives and takes. Arguments that mean nothing on it are not touched.
    fn both(&mut self, pattern: Pattern, is_root: bool) -> [Option<Shares>; 2] {
        match pattern {
            Pattern::Uniform => {
                let all = self.shares("count", "datatype");
                [all.clone(), all]
            }
            Pattern::ReduceScatter => {
                let all = self.shares("recvcount", "datatype");
                [all.clone(), self.own(&all)]
            }
            Pattern::Gather => [self.side("send"), is_root.then(|| self.side("recv")).flatten()],
            Pattern::Scatter => [is_root.then(|| self.side("send")).flatten(), self.side("recv")],
            Pattern::Allgather => {
                let takes = self.side("recv");
                [self.side("send").or_else(|| self.own(&takes)), takes]
            }
            Pattern::Alltoall => {
                let takes = self.side("recv");
                [self.side("send").or_else(|| takes.clone()), takes]
            }
            Pattern::Neighbor | Pattern::NoData => [None, None],
        }
    }
}

impl Observer {
    pub(super) fn note_collective(&mut self, visit: &Visit, args: &Args, comm: &Communicator) -> Option<()> {
        let (journal, party, shape) = (self.journal.as_mut()?, visit.party.as_ref()?, &visit.shape);
        let Role::Collective { pattern, .. } = shape.role else { return None };
        let remote = comm.remote_group();
        // The two groups of an intercommunicator give different roots and counts.
        let root =
            shape.position("root").filter(|_| remote.is_none()).map(|root| args.raw(root).word() as i32);
        let reduction =
            shape.get::<Handle<Op>>(args, "op").map(|op| op.builtin_name().unwrap_or("a user's operation"));
        let mut reader = Reader { glossary: &mut self.glossary, shape, args, comm };
        let shares = if remote.is_some() {
            [None, None]
        } else {
            reader.both(pattern, root == Some(comm.rank().0 as i32))
        };
        let [gives, takes] = shares.map(|shares| shares.unwrap_or(Shares::Nothing));
        let call = Collective {
            scope: party.scope,
            number: visit.occasion?,
            rank: comm.rank().0,
            members: (comm.size() + remote.map_or(0, |remote| remote.size())) as u32,
            site: visit.site,
            may_synchronize: shape.made.is_none() && pattern != Pattern::Neighbor && remote.is_none(),
            root,
            operation: reduction.map(|name| self.glossary.text(name)),
            gives,
            takes,
        };
        comm.is_of_one_job().then(|| _ = journal.push(Event::Collective { call }))
    }
}
