//! Running a program under a time limit.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{ChildStdin, Command, ExitStatus, Stdio};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, ensure};

use crate::Outcome;

/// How long a program has to end after `SIGTERM`, and its children to close their output after it has ended.
const GRACE: Duration = Duration::from_secs(2);

/// Output beyond this is dropped, so that a runaway program cannot exhaust memory.
const OUTPUT_LIMIT: usize = 512 << 20;

/// By how much every time limit is multiplied, for an emulated machine.
fn slowdown() -> u32 {
    let read = |text: String| text.parse().expect("TUTTI_TEST_SLOWDOWN is a whole number");
    std::env::var("TUTTI_TEST_SLOWDOWN").map_or(1, read)
}

/// A program to run, with a time limit of 60 s unless [`Run::limit`] changes it.
#[derive(Debug)]
#[must_use]
pub struct Run {
    command: Command,
    input: Vec<u8>,
    limit: Duration,
}

impl Run {
    /// A run of `program`.
    pub fn new(program: impl AsRef<OsStr>) -> Run {
        Run::from(Command::new(program))
    }

    /// Adds an argument.
    pub fn arg(self, argument: impl AsRef<OsStr>) -> Run {
        self.args([argument])
    }

    /// Adds arguments.
    pub fn args(mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Run {
        self.command.args(arguments);
        self
    }

    /// Adds each word of `line` as an argument.
    pub fn words(self, line: &str) -> Run {
        self.args(line.split_whitespace())
    }

    /// Adds `-n count`.
    pub fn ranks(self, count: usize) -> Run {
        self.arg("-n").arg(count.to_string())
    }

    /// Sets an environment variable.
    pub fn env(self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Run {
        self.envs([(name, value)])
    }

    /// Sets environment variables.
    pub fn envs<K: AsRef<OsStr>, V: AsRef<OsStr>>(
        mut self,
        variables: impl IntoIterator<Item = (K, V)>,
    ) -> Run {
        self.command.envs(variables);
        self
    }

    /// Unsets an environment variable.
    pub fn env_remove(mut self, name: impl AsRef<OsStr>) -> Run {
        self.command.env_remove(name);
        self
    }

    /// Puts `folder` in front of this process's `PATH`.
    pub fn path_first(self, folder: impl AsRef<Path>) -> Run {
        let mut path = OsString::from(folder.as_ref());
        path.push(":");
        path.push(env::var_os("PATH").unwrap_or_default());
        self.env("PATH", path)
    }

    /// Sets the working directory.
    pub fn current_dir(mut self, folder: impl AsRef<Path>) -> Run {
        self.command.current_dir(folder);
        self
    }

    /// Sets what the program reads on stdin, which is otherwise empty.
    pub fn stdin(mut self, input: impl Into<Vec<u8>>) -> Run {
        self.input = input.into();
        self
    }

    /// Sets the time limit.
    pub fn limit(mut self, seconds: u64) -> Run {
        self.limit = Duration::from_secs(seconds);
        self
    }

    /// Makes this run the last arguments of `outer`, such as `valgrind -q` or `unshare --net`.
    pub fn under(self, outer: Run) -> Run {
        let mut command = outer.arg(self.command.get_program()).args(self.command.get_args()).command;
        for (name, value) in self.command.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        if let Some(folder) = self.command.get_current_dir() {
            command.current_dir(folder);
        }
        Run { command, ..self }
    }

    /// Runs the program to its end, or to the time limit. Panics if it cannot be started.
    #[track_caller]
    pub fn run(self) -> Outcome {
        self.spawn().wait()
    }

    /// Like [`Run::run`], with an error if the program cannot be started.
    pub fn try_run(self) -> Result<Outcome> {
        Ok(self.try_spawn()?.wait())
    }

    /// Runs the program and returns its stdout. Anything but success is an error that holds all it printed.
    pub fn output(self) -> Result<String> {
        let outcome = self.try_run()?;
        ensure!(outcome.succeeded(), "{outcome}");
        Ok(outcome.stdout)
    }

    /// Starts the program. Panics if it cannot be started.
    #[track_caller]
    pub fn spawn(self) -> Running {
        match self.try_spawn() {
            Ok(running) => running,
            Err(error) => panic!("{error:#}"),
        }
    }

    /// Starts the program in a process group of its own.
    pub fn try_spawn(mut self) -> Result<Running> {
        let description = format!("{:?}", self.command).replace('"', "");
        self.command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        // Outside the terminal's process group, the program would otherwise outlive a Ctrl-C.
        // SAFETY: the closure makes only system calls that are safe between fork and exec.
        unsafe {
            self.command.pre_exec(|| {
                // A shell's background job ignores these, as would every program that it starts.
                for signal in [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP] {
                    libc::signal(signal, libc::SIG_DFL);
                }
                match libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGTERM as libc::c_ulong) {
                    0 => Ok(()),
                    _ => Err(io::Error::last_os_error()),
                }
            });
        }
        let started = Instant::now();
        let mut child = self.command.spawn().with_context(|| format!("cannot start `{description}`"))?;
        let shared = Arc::new(Shared::default());
        shared.collect(0, child.stdout.take().expect("stdout is piped"));
        shared.collect(1, child.stderr.take().expect("stderr is piped"));
        let (pid, mut stdin) = (child.id(), child.stdin.take());
        if let Some(mut pipe) = stdin.take_if(|_| !self.input.is_empty()) {
            // A program may end without reading its input.
            thread::spawn(move || pipe.write_all(&self.input).ok());
        }
        let reaper = shared.clone();
        thread::spawn(move || {
            let end = (child.wait().expect("the child is ours"), Instant::now());
            reaper.update(|state| state.end = Some(end));
        });
        Ok(Running { description, pid, stdin, shared, started, deadline: started + self.limit * slowdown() })
    }
}

impl From<Command> for Run {
    fn from(command: Command) -> Run {
        Run { command, input: Vec::new(), limit: Duration::from_secs(60) }
    }
}

#[derive(Default)]
struct State {
    output: [Vec<u8>; 2],
    closed_streams: usize,
    end: Option<(ExitStatus, Instant)>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics under this lock")
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.changed.notify_all();
    }

    /// Waits for `condition`, and returns whether it came true before `deadline`.
    fn until(&self, deadline: Instant, condition: impl Fn(&State) -> bool) -> bool {
        let patience = deadline.saturating_duration_since(Instant::now());
        let waited = self.changed.wait_timeout_while(self.state(), patience, |state| !condition(state));
        waited.is_ok_and(|(_state, result)| !result.timed_out())
    }

    fn collect(self: &Arc<Self>, stream: usize, mut pipe: impl Read + Send + 'static) {
        let shared = self.clone();
        thread::spawn(move || {
            let mut chunk = vec![0; 1 << 16];
            while let Ok(length @ 1..) = pipe.read(&mut chunk) {
                shared.update(|state| {
                    if state.output[stream].len() < OUTPUT_LIMIT {
                        state.output[stream].extend_from_slice(&chunk[..length]);
                    }
                });
            }
            shared.update(|state| state.closed_streams += 1);
        });
    }
}

/// A program that has been started. Dropping it ends the program.
pub struct Running {
    description: String,
    pid: u32,
    stdin: Option<ChildStdin>,
    shared: Arc<Shared>,
    started: Instant,
    deadline: Instant,
}

impl Running {
    /// The process id.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Sends a signal to the program, and not to its children.
    pub fn signal(&self, signal: i32) {
        self.kill(self.pid as i32, signal);
    }

    /// Writes to the program's stdin, which stays open until [`Running::wait`].
    #[track_caller]
    pub fn write(&mut self, input: &str) {
        let stdin = self.stdin.as_mut().expect("`Run::stdin` has taken the program's input");
        stdin.write_all(input.as_bytes()).expect("the program has closed its input");
    }

    /// Waits until stdout or stderr holds `text`, and returns stdout so far. Panics if the text never comes.
    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        let seen =
            |state: &State| state.output.iter().any(|bytes| String::from_utf8_lossy(bytes).contains(text));
        self.shared.until(self.deadline, |state| seen(state) || state.closed_streams == 2);
        let found = seen(&self.shared.state());
        let [stdout, stderr] = self.text();
        assert!(
            found,
            "`{}` never printed {text:?}\n--- stdout\n{stdout}--- stderr\n{stderr}",
            self.description
        );
        stdout
    }

    /// Closes stdin and waits for the program's end, or ends it at the time limit.
    pub fn wait(mut self) -> Outcome {
        self.stdin = None;
        let timed_out = !self.shared.until(self.deadline, |state| state.end.is_some());
        self.end();
        self.shared.until(Instant::now() + GRACE, |state| state.closed_streams == 2);
        let (status, ended) = self.shared.state().end.expect("the program has ended");
        let [stdout, stderr] = self.text();
        let command = self.description.clone();
        Outcome { command, status, timed_out, elapsed: ended - self.started, stdout, stderr }
    }

    fn text(&self) -> [String; 2] {
        self.shared.state().output.each_ref().map(|bytes| String::from_utf8_lossy(bytes).into_owned())
    }

    fn kill(&self, target: i32, signal: i32) {
        // Once the program has been reaped, its id may be another process's.
        if self.shared.state().end.is_none() {
            // SAFETY: `kill` takes no pointers.
            unsafe { libc::kill(target, signal) };
        }
    }

    fn end(&self) {
        let mut signal = libc::SIGTERM;
        while self.shared.state().end.is_none() {
            self.kill(-(self.pid as i32), signal);
            self.shared.until(Instant::now() + GRACE, |state| state.end.is_some());
            signal = libc::SIGKILL;
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.end();
    }
}
