//! One-sided operations, and the calls that synchronise them.

use tutti_datatype::{Builtin, Datatype};
use tutti_engine::{Buf, Rank};
use tutti_observer::{Assertions, Lock, Operation, Target, Usage};
use tutti_rma::Flavor;

use super::Watch;
use super::reader::{Subject, items};
use crate::abi::Word;
use crate::abi::constants::{Assertion, LockType};
use crate::arguments::{Address, Flags};
use crate::call::{Access, WindowRole};
use crate::groups::Group;
use crate::handle::Handle;
use crate::operations::Op;
use crate::windows::Window;

impl Watch<'_> {
    pub(super) fn make_window(&mut self, window: Handle<Window>) -> Option<()> {
        Subject::Win(window).name_in(&mut self.call);
        let own = window.part(window.comm().rank()).ok()?;
        let memory = own.base.addr()..own.base.addr() + own.len;
        // SAFETY: only the kind of the memory is asked.
        let is_on_host =
            unsafe { Buf::new(own.base, own.len, Datatype::byte()) }.kind() == Default::default();
        let is_there = is_on_host && tutti_os::mappings::is_mapped(&memory);
        let is_private = matches!(window.flavor(), Flavor::Create | Flavor::Allocate)
            && is_there
            && window.comm().is_of_one_job();
        self.call.make_window(Vec::from_iter((own.len > 0).then_some((0, memory))), is_private)
    }

    pub(super) fn access(&mut self, access: Access) -> Option<()> {
        let (Some(Subject::Win(window)), reader) = (self.subject, self.reader) else { return None };
        let rank = reader.get::<Rank>("target_rank").filter(|&rank| rank != Rank::NULL)?;
        let offset =
            reader.get::<isize>("target_disp")?.checked_mul(window.part(rank).ok()?.unit as isize)?;
        // The calls on one item name only its datatype.
        let one = reader.get("datatype").map(|datatype| items(1, datatype));
        let target = one.clone().or_else(|| reader.items("target_count", "target_datatype"))?;
        let is_no_op = matches!(reader.get::<&Op>("op"), Some(Op::Builtin(Builtin::NoOp)));
        let origin = if access == Access::Get { Usage::Write } else { Usage::Read };
        let names = [("origin_addr", origin), ("compare_addr", Usage::Read), ("result_addr", Usage::Write)];
        let (mut indices, mut buffers) = (Vec::new(), Vec::new());
        for (name, usage) in names.into_iter().skip(is_no_op.into()) {
            if let Some(index) = reader.position(name) {
                buffers.push((
                    reader.buffer(index, vec![(0, one.clone().or_else(|| reader.items_after(index))?)])?,
                    usage,
                ));
                indices.push(index);
            }
        }
        let operation = match access {
            Access::Put => Operation::Put,
            Access::Get => Operation::Get,
            Access::Atomic => {
                Operation::Atomic { writes: !is_no_op, fetches: reader.position("result_addr").is_some() }
            }
        };
        let target = Target { rank, offset: offset as usize, items: target };
        for (buffer, shadow) in self.call.access(operation, target, buffers, true) {
            self.words[indices[buffer]] = shadow as Word;
        }
        Some(())
    }

    fn assertions(&self) -> Assertions {
        let flags = self.reader.get::<Flags<Assertion>>("assert");
        let has = |assertion| flags.is_some_and(|flags| flags.contains(assertion));
        Assertions {
            no_check: has(Assertion::Nocheck),
            no_store: has(Assertion::Nostore),
            no_put: has(Assertion::Noput),
            no_precede: has(Assertion::Noprecede),
            no_succeed: has(Assertion::Nosucceed),
        }
    }

    pub(super) fn before_window(&mut self, role: WindowRole) -> Option<()> {
        match role {
            WindowRole::Fence => self.call.fence(self.assertions()),
            WindowRole::Post => self.call.post(self.reader.get::<&Group>("group")?, self.assertions()),
            WindowRole::Start => {
                self.call.start_access(self.reader.get::<&Group>("group")?, self.assertions())
            }
            WindowRole::Complete => self.call.complete_access(),
            _ => {}
        }
        Some(())
    }

    pub(super) fn after_window(&mut self, role: WindowRole) -> Option<()> {
        let (rank, base) =
            (self.reader.get::<Rank>("rank"), self.reader.get::<Address>("base").map(|it| it.0 as usize));
        match role {
            WindowRole::Fence | WindowRole::Complete => self.call.flush(None, false),
            WindowRole::Wait => self.reader.is_flagged().then(|| self.call.waited())?,
            WindowRole::Lock => {
                let is_exclusive = self.reader.get("lock_type") == Some(LockType::Exclusive);
                self.call.locked(
                    rank,
                    if is_exclusive { Lock::Exclusive } else { Lock::Shared },
                    self.assertions(),
                )?;
            }
            WindowRole::Unlock => self.call.unlocked(rank)?,
            WindowRole::Flush => self.call.flush(rank, false),
            WindowRole::FlushLocal => self.call.flush(rank, true),
            // It comes after a store that others poll for, and before a load that polls.
            WindowRole::Sync => {
                self.call.signal();
                self.call.poll(0..usize::MAX);
            }
            WindowRole::Query => self.call.share_memory(),
            WindowRole::Attach => self.call.attach(base?..base?.saturating_add(self.reader.get("size")?)),
            WindowRole::Detach => self.call.detach(base?),
            WindowRole::Post | WindowRole::Start => {}
        }
        Some(())
    }
}
