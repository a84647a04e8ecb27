//! Finding out whether any rank objects to something, through the launcher's store alone.

use crate::{Job, Result};

/// How many ranks' values one rank reads in a round.
const RADIX: u64 = 64;

/// Gives every rank the objection of the lowest rank that has one, which is a text that is not empty.
///
/// All ranks call this with the same `name`, which no other call uses. It begins with a fence, and takes one more for
/// each factor of 64 in the job's size.
pub fn first_objection(job: &dyn Job, name: &str, own: Option<&str>) -> Result<Option<String>> {
    let (rank, size) = (u64::from(job.info().rank), u64::from(job.info().nodes.size()));
    let (mut first, mut stride) = (own.unwrap_or_default().as_bytes().to_vec(), 1);
    loop {
        let key = format!("{name}-{stride}");
        if rank.is_multiple_of(stride) {
            job.put(&key, &first)?;
        }
        job.fence()?;
        if stride >= size {
            let first = job.get(0, &key)?;
            return Ok((!first.is_empty()).then(|| String::from_utf8_lossy(&first).into_owned()));
        }
        if rank.is_multiple_of(stride * RADIX) {
            for other in (rank + stride..size.min(rank + stride * RADIX)).step_by(stride as usize) {
                if first.is_empty() {
                    first = job.get(other as u32, &key)?;
                }
            }
        }
        stride *= RADIX;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
    use std::sync::{Barrier, Mutex};

    use super::*;
    use crate::{JobInfo, NodeMap, Singleton};

    type Values = HashMap<(u32, String), Vec<u8>>;

    /// A rank that is a thread. As under a launcher, what it puts is seen only after a fence.
    struct Member<'a> {
        info: JobInfo,
        unsent: Mutex<Values>,
        store: &'a (Mutex<Values>, Barrier),
        gets: AtomicU64,
    }

    impl Job for Member<'_> {
        fn protocol(&self) -> &'static str {
            "threads"
        }
        fn info(&self) -> &JobInfo {
            &self.info
        }
        fn put(&self, key: &str, value: &[u8]) -> Result<()> {
            self.unsent.lock().unwrap().insert((self.info.rank, key.into()), value.into());
            Ok(())
        }
        fn fence(&self) -> Result<()> {
            self.store.0.lock().unwrap().extend(self.unsent.lock().unwrap().drain());
            self.store.1.wait();
            Ok(())
        }
        fn get(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
            self.gets.fetch_add(1, Relaxed);
            Ok(self.store.0.lock().unwrap().get(&(rank, key.into())).map_or(b"missing".into(), Vec::clone))
        }
        fn set_active(&self, _active: bool) -> Result<()> {
            Ok(())
        }
        fn notice(&self, _message: &str) {}
        fn abort(&self, _code: i32, message: &str) -> ! {
            panic!("{message}")
        }
        fn disconnect(&self) {}
    }

    #[test]
    fn every_rank_hears_the_lowest_objector_and_none_asks_them_all() {
        for (size, objectors) in [(1, &[0][..]), (64, &[63]), (200, &[]), (200, &[131, 199])] {
            let (store, info) =
                ((Mutex::default(), Barrier::new(size)), Singleton::new().unwrap().info().clone());
            std::thread::scope(|scope| {
                for rank in 0..size as u32 {
                    let info = JobInfo { rank, nodes: NodeMap::new(&vec![0; size]), ..info.clone() };
                    let job = Member { info, unsent: Mutex::default(), store: &store, gets: 0.into() };
                    scope.spawn(move || {
                        let own = objectors.contains(&rank).then(|| rank.to_string());
                        let first = first_objection(&job, "test", own.as_deref()).unwrap();
                        assert_eq!(first, objectors.first().map(u32::to_string));
                        assert!(job.gets.into_inner() <= RADIX + 3);
                    });
                }
            });
        }
    }
}
