//! The thread that makes a file's system calls for nonblocking operations, so that they overlap the user's work.

use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use tutti_engine::{Engine, Signal};

type Job = Box<dyn FnOnce() + Send>;

/// A thread that is started when it is first needed, and ends when this is dropped.
#[derive(Default)]
pub(crate) struct Worker(OnceLock<Option<(Sender<Job>, JoinHandle<()>)>>);

impl Worker {
    /// Does `work` on the thread, or on this one if the system has no thread to give.
    pub async fn run<T: Send + 'static>(
        &self,
        engine: &Engine,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        let start = || {
            let (jobs, queue) = channel::<Job>();
            let thread =
                tutti_os::thread::spawn_quiet("tutti-io", || queue.into_iter().for_each(|job| job()));
            Some((jobs, thread.ok()?))
        };
        let Some((jobs, _)) = self.0.get_or_init(start) else { return work() };
        let result = Arc::new(Signal::new(engine, None));
        let (slot, _busy) = (Arc::clone(&result), engine.suppress_deadlock_verdict());
        let job = move || {
            let value = work();
            slot.update(|slot| *slot = Some(value));
        };
        jobs.send(Box::new(job)).expect("the thread lives as long as its queue");
        result.until(Option::take).await
    }
}

impl Drop for Worker {
    /// Waits for the thread, which must not outlive the library's code.
    fn drop(&mut self) {
        if let Some((jobs, thread)) = self.0.take().flatten() {
            drop(jobs);
            if thread.thread().id() != std::thread::current().id() {
                thread.join().expect("a panic ends the job");
            }
        }
    }
}
