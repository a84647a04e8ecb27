//! Describes calls to the observer, for `--check` and `--profile`.
//!
//! Under those options no thread is ever [admitted](crate::process::is_admitted), so the test that every call makes
//! anyway is all that it pays without them.

use std::any::type_name;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tutti_datatype::{Datatype, Predefined};
use tutti_engine::coll::Root;
use tutti_engine::{Class, Completion, Rank, RequestId, Result, Status};
pub use tutti_observer::{Call, Form};
use tutti_observer::{Collective, Counts, Ending, Items};

use crate::collectives::Cut;
use crate::data::packed_size;
use crate::process::is_admitted;
use crate::{Comm, Data};

/// Runs `work` as the call `name`. `before` describes it, and `after` its result.
#[inline(always)]
pub fn watch<R>(
    (name, form): (&'static str, Form),
    before: impl FnOnce(&mut Call),
    work: impl FnOnce() -> Result<R>,
    after: impl FnOnce(&mut Call, &R),
) -> Result<R> {
    #[cold]
    #[inline(never)]
    fn slowly<R>(
        (name, form): (&'static str, Form),
        before: impl FnOnce(&mut Call),
        work: impl FnOnce() -> Result<R>,
        after: impl FnOnce(&mut Call, &R),
    ) -> Result<R> {
        let mut call = Call::enter(name, form, false);
        if let Some(call) = &mut call {
            before(call);
            call.run();
        }
        let result = work();
        match (&mut call, &result) {
            (Some(call), Ok(result)) => {
                after(call, result);
                call.succeed(Status::EMPTY, false);
            }
            (Some(call), Err(error)) => call.fail(error),
            (None, _) => {}
        }
        result
    }

    if is_admitted() { work() } else { slowly((name, form), before, work, after) }
}

/// [`watch`] for a blocking call whose result tells nothing.
#[inline(always)]
pub fn blocking<R>(
    name: &'static str,
    before: impl FnOnce(&mut Call),
    work: impl FnOnce() -> Result<R>,
) -> Result<R> {
    watch((name, Form::Blocking), before, work, |_, _| {})
}

/// [`watch`] for a blocking call in which ranks hear from each other in a way that the observer does not follow.
pub fn signalling<R>(name: &'static str, work: impl FnOnce() -> Result<R>) -> Result<R> {
    blocking(name, |call| call.signal(), work)
}

/// [`watch`] for a blocking call that receives.
#[inline(always)]
pub fn receiving(
    name: &'static str,
    before: impl FnOnce(&mut Call),
    work: impl FnOnce() -> tutti_engine::Outcome,
) -> Result<Status> {
    let after = |call: &mut Call, outcome: &tutti_engine::Outcome| match &outcome.error {
        Some(error) if error.class() != Class::Truncate => call.fail(error),
        error => call.succeed(outcome.status, error.is_some()),
    };
    watch(
        (name, Form::Blocking),
        before,
        #[inline(always)]
        || Ok(work()),
        after,
    )?
    .into_result()
}

/// [`watch`] for a call that makes a request.
#[inline(always)]
pub fn starting(
    (name, form): (&'static str, Form),
    before: impl FnOnce(&mut Call),
    work: impl FnOnce() -> Result<RequestId>,
) -> Result<RequestId> {
    watch((name, form), before, work, |call, &request| call.make(request))
}

/// [`watch`] for the call that completes `request`. If it is `needed`, the program could not go on without that.
#[inline(always)]
pub fn completing(
    name: &'static str,
    request: RequestId,
    needed: bool,
    work: impl FnOnce() -> Result<Completion>,
) -> Result<Completion> {
    let before = |call: &mut Call| {
        call.given(&[Some(request)]);
        needed.then(|| call.await_all());
    };
    watch((name, Form::Blocking), before, work, |call, Completion { outcome, persistent, .. }| {
        let truncated = outcome.error.as_ref().is_some_and(|error| error.class() == Class::Truncate);
        let status = Some(outcome.status).filter(|_| truncated || outcome.error.is_none());
        call.complete(0, Ending { status, needed, truncated }, !persistent);
    })
}

/// Names the communicator of `call`, or that of its window, which is a `noun`.
pub fn on(call: &mut Call, comm: &tutti_engine::Comm, noun: &str) {
    static NAMED: AtomicU32 = AtomicU32::new(0);
    call.on(comm, &|| match crate::process::is_world(comm) {
        true => "the world".into(),
        false => format!("{noun} #{}", NAMED.fetch_add(1, Relaxed) + 1),
    });
}

/// `count` items as a message has them. Numbers and arrays of them have their type, and anything else matches any.
pub fn items<T: Data>(count: usize) -> Items {
    use Predefined::*;
    let numbers = [
        ("i8", Int8),
        ("i16", Int16),
        ("i32", Int32),
        ("i64", Int64),
        ("isize", Int64),
        ("u16", Uint16),
        ("u32", Uint32),
        ("u64", Uint64),
        ("usize", Uint64),
        ("f32", Float),
        ("f64", Double),
    ];
    let name = type_name::<T>();
    let element = name.trim_start_matches('[').split(';').next();
    let element =
        numbers.iter().find(|number| Some(number.0) == element).map_or(Byte, |number| number.1).datatype();
    let item = Datatype::contiguous((packed_size::<T>() / element.size()) as i64, element);
    Items::named(count, item.as_ref().unwrap_or(element), name)
}

/// The name of a reduction. Closures cannot be compared.
pub fn operation<O>(_: &O) -> &'static str {
    type_name::<O>().strip_prefix("tutti_mpi::op::").filter(|name| !name.contains('<')).unwrap_or("a closure")
}

/// How a collective call moves data.
#[derive(Clone, Copy)]
pub enum Pattern<'a> {
    /// It has none, and every rank waits for every other.
    Barrier,
    /// It has none, and no rank need wait.
    Local,
    Bcast(Root),
    Reduce(&'static str, Root),
    /// Every rank gets a result.
    Allreduce(&'static str),
    ReduceScatter(&'static str),
    Scan(&'static str),
    Gather(Cut<'a>, Root),
    Scatter(Cut<'a>, Root),
    Allgather(Cut<'a>),
    Alltoall(Cut<'a>, Cut<'a>),
    Neighbours,
    /// It has none, and works where other collective calls have been interrupted.
    Agreement,
}

impl Comm {
    /// Names this communicator as that of `call`.
    pub(crate) fn name_in<'a>(&self, call: &'a mut Call) -> &'a mut Call {
        on(call, &self.inner, "communicator");
        call
    }

    /// Describes a collective call whose buffers have `send` and `recv` items like `one`.
    pub(crate) fn describe(
        &self,
        call: &mut Call,
        pattern: Pattern,
        one: Items,
        (send, recv): (usize, usize),
    ) {
        let same = |count| Counts::Same(one.times(count));
        let cut = |cut, len: usize| match cut {
            Cut::Even => same(len / self.size()),
            Cut::Counts(counts) => Counts::Each(counts.iter().map(|&count| one.times(count)).collect()),
        };
        let at_root =
            |root, counts| if root == Root::Rank(self.inner.rank()) { counts } else { Counts::Nothing };
        let (gives, takes, root, operation) = match pattern {
            Pattern::Barrier | Pattern::Local | Pattern::Neighbours | Pattern::Agreement => {
                Default::default()
            }
            _ if self.inner.remote_group().is_some() => {
                call.leave_unchecked("the data of a Rust program's collective calls on intercommunicators");
                Default::default()
            }
            Pattern::ReduceScatter(op) => (same(send), same(send), None, Some(op)),
            Pattern::Bcast(root) => (same(recv), same(recv), Some(root), None),
            Pattern::Reduce(op, root) => (same(send), same(send), Some(root), Some(op)),
            Pattern::Allreduce(op) | Pattern::Scan(op) => (same(recv), same(recv), None, Some(op)),
            Pattern::Gather(blocks, root) => (same(send), at_root(root, cut(blocks, recv)), Some(root), None),
            Pattern::Scatter(blocks, root) => {
                (at_root(root, cut(blocks, send)), same(recv), Some(root), None)
            }
            Pattern::Allgather(blocks) => (same(send), cut(blocks, recv), None, None),
            Pattern::Alltoall(out, back) => (cut(out, send), cut(back, recv), None, None),
        };
        let is_sparse = matches!(pattern, Pattern::Neighbours);
        let synchronizing = matches!(
            pattern,
            Pattern::Barrier
                | Pattern::Agreement
                | Pattern::Allreduce(_)
                | Pattern::ReduceScatter(_)
                | Pattern::Allgather(_)
                | Pattern::Alltoall(..)
        );
        let shown = if matches!(pattern, Pattern::Bcast(_) | Pattern::Scatter(..) | Pattern::Allreduce(_)) {
            recv
        } else {
            send
        };
        self.name_in(call).count(one.times(shown).size());
        let root = root.and_then(|root| if let Root::Rank(rank) = root { Some(rank.0 as i32) } else { None });
        call.collective(Collective {
            synchronizing,
            is_sparse,
            is_agreement: matches!(pattern, Pattern::Agreement),
            root,
            operation,
            gives,
            takes,
            ..Collective::default()
        });
    }

    /// Runs `work` as the blocking collective call `name`, which has no data.
    #[inline(always)]
    pub(crate) fn together<R>(
        &self,
        name: &'static str,
        pattern: Pattern,
        work: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        blocking(name, |call| self.describe(call, pattern, items::<u8>(1), (0, 0)), work)
    }

    /// Runs `work` as the probe `name`. If it reserves its message, it has a `key` for that.
    #[inline]
    pub(crate) fn probing<R>(
        &self,
        (name, polls): (&'static str, bool),
        wanted: (Rank, tutti_engine::Tag),
        work: impl FnOnce() -> Result<R>,
        found: impl FnOnce(&R) -> Option<(Status, Option<u64>)>,
    ) -> Result<R> {
        let after = |call: &mut Call, result: &R| {
            _ = found(result).map(|(status, key)| call.probed(wanted, status, polls, key))
        };
        watch((name, Form::Blocking), |call| _ = self.name_in(call), work, after)
    }
}
