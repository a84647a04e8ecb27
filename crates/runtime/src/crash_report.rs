//! Tells the launcher where this rank was when it crashed or aborted.

use std::sync::Arc;

use tutti_evidence::crash::{BadAccess, Crash};
use tutti_evidence::{CRASH_REPORT, Code, Report, encode};
use tutti_os::mappings::{self, Mapping};
use tutti_os::reactor::Reactor;
use tutti_os::stack::Frame;
use tutti_pmi::Job;

/// An access this near to the stack pointer, or to the end of some memory, is taken to have run over.
const NEAR: usize = 64 << 10;

fn is_wanted() -> bool {
    crate::registry().is_ok_and(|registry| registry.get(&CRASH_REPORT))
}

fn send(job: &dyn Job, signal: Option<i32>, access: Option<BadAccess>, frames: &[Frame]) {
    let mut code = Code::default();
    let stack = frames.iter().map(|frame| code.locate(frame.address, Some(frame.function))).collect();
    job.report(&encode(&Report::Crash { crash: Crash { signal, access, stack, modules: code.modules() } }));
}

fn describe(address: usize, is_write: Option<bool>, stack_pointer: usize) -> BadAccess {
    let is_before =
        |it: &&Mapping| it.is_readable && it.range.end <= address && address - it.range.end < NEAR;
    let preceding = mappings::read().unwrap_or_default().iter().rfind(is_before).map(|it| it.range.clone());
    BadAccess {
        address: address as u64,
        is_write,
        is_stack_overflow: address.abs_diff(stack_pointer) < NEAR
            && preceding.as_ref().is_none_or(|it| !it.contains(&stack_pointer)),
        preceding: preceding.map(|range| (range.start as u64, range.end as u64)),
        buffer: tutti_observer::buffer_at(address)
            .map(|(name, span)| (name.into(), span.start as u64, span.len() as u64)),
    }
}

/// Has the I/O thread report a crash, whenever the handler is [on](set_active).
pub(crate) fn listen(job: &Arc<dyn Job>, reactor: &Reactor) -> std::io::Result<()> {
    let job = Arc::clone(job);
    let report = move |crash: &tutti_os::crash::Crash| {
        let access = crash.access.map(|(address, is_write)| describe(address, is_write, crash.stack_pointer));
        send(&*job, Some(crash.signal), access, crash.frames());
        tutti_observer::flush_all();
        job.await_reports();
    };
    if is_wanted() { tutti_os::crash::listen(reactor, crate::stdio::flush_at_crash, report) } else { Ok(()) }
}

/// The handler is there only while MPI is in use.
pub(crate) fn set_active(active: bool) {
    if !active {
        tutti_os::crash::remove();
    } else if is_wanted() {
        tutti_os::crash::install();
    }
}

/// Reports the stack of this thread, which is about to end the job.
pub(crate) fn before_abort(job: &dyn Job) {
    tutti_observer::before_abort();
    // An abort may come while the settings are being read.
    if tutti_os::crash::is_listening() {
        let mut frames = Vec::new();
        tutti_os::stack::walk(&mut |frame| {
            frames.push(frame);
            frames.len() < tutti_os::crash::MOST_FRAMES
        });
        send(job, None, None, &frames);
    }
}
