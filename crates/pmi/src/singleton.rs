//! The job of a process that no launcher started: one rank, and a store in memory.

use std::collections::HashMap;
use std::sync::Mutex;

use tutti_os::sync::lock;

use crate::local::{self, Notices};
use crate::{Job, JobInfo, NodeMap, Result};

/// A job whose only rank is this process.
pub struct Singleton {
    info: JobInfo,
    store: Mutex<HashMap<String, Vec<u8>>>,
    notices: Notices,
}

impl Singleton {
    /// Makes a job with a secret of its own.
    pub fn new() -> Result<Self> {
        let secret = local::draw_secret()?;
        let info = JobInfo {
            rank: 0,
            nodes: NodeMap::new(&[0]),
            appnum: 0,
            universe_size: 1,
            host: tutti_os::host::name(),
            id: secret.derive("job id"),
            secret,
            node_cpus: None,
        };
        Ok(Self { info, store: Mutex::default(), notices: Notices::default() })
    }
}

impl Job for Singleton {
    fn protocol(&self) -> &'static str {
        "singleton"
    }

    fn info(&self) -> &JobInfo {
        &self.info
    }

    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        lock(&self.store).insert(key.to_owned(), value.to_vec());
        Ok(())
    }

    fn fence(&self) -> Result<()> {
        Ok(())
    }

    fn get(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
        let value = lock(&self.store).get(key).filter(|_| rank == 0).cloned();
        value.ok_or_else(|| local::not_published(rank, key))
    }

    fn set_active(&self, _active: bool) -> Result<()> {
        Ok(())
    }

    fn notice(&self, message: &str) {
        self.notices.show(message);
    }

    fn abort(&self, code: i32, message: &str) -> ! {
        self.notices.show(message);
        local::exit(code)
    }

    fn disconnect(&self) {}
}
