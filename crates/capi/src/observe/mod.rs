//! Describes C's and Fortran's calls to the observer, for `--check` and `--profile`.
//!
//! Without those options an entry point pays one test of a flag. With them, [`run`] reads each call's arguments by
//! its role and the names that the table gives them, so no function's logic knows that it is watched.

mod collectives;
mod handles;
mod messages;
mod reader;
mod windows;

use tutti_engine::{Class, Comm, Result, Status};
use tutti_evidence::status::Label;
use tutti_observer::{Call, Form};
use tutti_os::sync::lock;
use tutti_runtime::InterfaceHooks;

use crate::abi::FIRST_DYNAMIC;
use crate::arguments::Ptr;
use crate::call::{Args, Role};
use crate::communicators::Communicator;
use crate::environment::lifetime;
use crate::files::File;
use crate::handle::{Handle, Object};
use crate::holder::Common;
use crate::processes::Session;
use crate::windows::Window;
use reader::{Reader, Subject};

pub(crate) static INTERFACE_HOOKS: InterfaceHooks = InterfaceHooks { communicators };

fn label<T: Object>(id: u32, common: &Common) -> Label {
    let name = lock(&common.name).to_string_lossy().into();
    Label { noun: T::KIND.noun().into(), name, number: (id + 1).saturating_sub(FIRST_DYNAMIC) }
}

fn communicators(visit: &mut dyn FnMut(&Comm, Label)) {
    Communicator::table().each(|id, it| visit(it, label::<Communicator>(id, &it.common)));
    Window::table().each(|id, it| visit(it.comm(), label::<Window>(id, &it.common)));
    File::table().each(|id, it| visit(it.file.comm(), label::<File>(id, &it.common)));
}

/// Whether neither the world model nor any session is left.
fn has_ended() -> bool {
    lifetime::initialized() == lifetime::finalized() && Handle::<Session>::all().next().is_none()
}

/// A call that is being described.
struct Watch<'a> {
    call: Call,
    reader: Reader<'a>,
    /// The communicator, window or file that it is on.
    subject: Option<Subject>,
    /// The arguments that the logic gets. They differ from the user's where the observer needs a result.
    words: Vec<crate::abi::Word>,
    requests: messages::Requests,
}

/// Runs `body` on `args`, and takes note.
#[inline(never)]
pub(crate) fn run(args: &Args, body: &dyn Fn(&Args) -> Result<()>) -> Result<()> {
    let (function, reader) = (args.call(), Reader(*args));
    let form = match reader.made_request() {
        _ if function.is_persistent => Form::Persistent,
        Some(_) => Form::Nonblocking,
        None => Form::Blocking,
    };
    let name = function.name.strip_suffix("_c").unwrap_or(function.name);
    let Some(mut call) = Call::enter(name, form, !function.is_thread_safe) else { return body(args) };
    let subject = reader.subject().filter(|_| function.role != Role::Other);
    subject.inspect(|subject| subject.name_in(&mut call));
    let mut watch = Watch { call, reader, subject, words: args.words().into(), requests: Default::default() };
    let is_done = watch.before();
    watch.call.run();
    (function.role == Role::Completion { needs_all: true }).then(|| watch.call.time_each_request());
    let result = if is_done { Ok(()) } else { body(&args.with_words(&watch.words)) };
    watch.call.stop();
    watch.after(&result);
    result
}

impl Watch<'_> {
    /// Describes the call before it runs. If the result is true, the observer has done its work.
    fn before(&mut self) -> bool {
        let function = self.reader.0.call();
        function.signals.then(|| self.call.signal());
        match function.role {
            Role::Transfer { mode } => _ = self.transfer(mode),
            Role::Partitioned => self.call.leave_unchecked("partitioned messages"),
            Role::Probe { .. } => self.provide_statuses(),
            Role::Start | Role::Completion { .. } | Role::Inspection | Role::Cancel | Role::FreeRequest => {
                return self.before_requests();
            }
            Role::Collective { pattern, synchronizing } => _ = self.collective(pattern, synchronizing),
            Role::FileAccess => _ = self.file_access(),
            Role::Access(access) => _ = self.access(access),
            Role::Window(role) => _ = self.before_window(role),
            Role::Revoke => self.call.interrupt(),
            // A session may not be the last thing to end.
            Role::Finalize if function.params.is_empty() => self.call.finalize(true),
            Role::Finalize | Role::Rename | Role::Forget | Role::Other => {}
        }
        false
    }

    fn after(&mut self, result: &Result<()>) {
        let (role, error) = (self.reader.0.call().role, result.as_ref().err());
        let has_outputs = error.is_none_or(|it| matches!(it.class(), Class::Truncate | Class::InStatus));
        match role {
            Role::Transfer { .. } if has_outputs && self.reader.made_request().is_none() => {
                self.call.succeed(self.status(0).unwrap_or(Status::EMPTY), error.is_some());
            }
            Role::Probe { reserves } if has_outputs => _ = self.probed(reserves),
            Role::Completion { .. } | Role::Inspection => self.after_requests(has_outputs, error.is_some()),
            _ => {}
        }
        if let Some(error) = error {
            return self.call.fail(error);
        }
        match role {
            Role::Access(_) => self.call.accessed(false),
            Role::Window(role) => _ = self.after_window(role),
            Role::Collective { pattern, .. } => _ = self.after_collective(pattern),
            Role::Rename => self.subject.iter().for_each(|subject| self.call.rename(&subject.label())),
            Role::Forget => self.call.forget(),
            Role::Finalize if has_ended() => {
                handles::note_leftovers(&self.call);
                self.call.conclude();
            }
            _ => {}
        }
        self.call.is_checked().then(|| handles::note_made(self.reader, self.call.site()));
        match self.reader.made_request().and_then(|index| self.reader.at::<Ptr<_>>(index)?.get().ok()) {
            Some(request) => self.call.make(request),
            None => self.call.succeed(Status::EMPTY, false),
        }
    }
}
