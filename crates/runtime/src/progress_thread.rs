//! The progress thread. It sleeps until a peer needs this rank to act while the user computes.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::JoinHandle;

use tutti_engine::Engine;

/// The running thread. Dropping this ends it.
pub struct ProgressThread {
    engine: Arc<Engine>,
    stopping: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl ProgressThread {
    pub fn start(engine: &Arc<Engine>) -> io::Result<Self> {
        let stopping = Arc::new(AtomicBool::new(false));
        let (served, stop) = (Arc::clone(engine), Arc::clone(&stopping));
        let thread =
            tutti_os::thread::spawn_quiet("tutti-service", move || served.serve_until(|| stop.load(SeqCst)))?;
        Ok(Self { engine: Arc::clone(engine), stopping, thread: Some(thread) })
    }
}

impl Drop for ProgressThread {
    fn drop(&mut self) {
        self.stopping.store(true, SeqCst);
        self.engine.bell().request_progress();
        // A panic on that thread has ended the job already.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
