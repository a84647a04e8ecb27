//! The shared file pointer. Rank 0 keeps it in memory and answers for it, also while it computes.
//!
//! A hidden file would need a writable folder and working locks, and would be left behind by a crash.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use tutti_engine::{Buf, Channel, Comm, Pending, Rank, RequestId, Result, Status, Tag};

use crate::memory::plain;

const KEEPER: Rank = Rank(0);

pub(crate) struct SharedPointer {
    /// The position, on rank 0.
    pub position: Arc<AtomicU64>,
    questions: Channel,
    answers: Channel,
    /// Tags keep the answers to this rank's threads apart.
    asked: AtomicU32,
    server: Option<RequestId>,
}

/// Adds each amount that arrives to the position and answers with the old one, until a message is empty.
async fn serve(position: Arc<AtomicU64>, questions: Channel, answers: Channel) -> Result<Status> {
    let mut number = [0u64];
    loop {
        // SAFETY: each operation is complete before the number is used again.
        let status = questions.recv_async(&unsafe { plain(&mut number) }, Rank::ANY, Tag::ANY).await?;
        if status.bytes == 0 {
            return Ok(status);
        }
        number[0] = position.fetch_add(number[0], Relaxed);
        // SAFETY: as above.
        answers.send_async(&unsafe { plain(&mut number) }, status.source, status.tag).await?;
    }
}

impl SharedPointer {
    pub fn new(comm: &Comm, position: u64) -> Result<Self> {
        let channel = |name: &[u8]| comm.with_context(comm.context().derive(&[name]));
        let (questions, answers) = (channel(b"pointer questions").urgent(), channel(b"pointer answers"));
        let position = Arc::new(AtomicU64::new(position));
        let start = || {
            let job = serve(position.clone(), questions.clone(), answers.clone());
            comm.spawn_server("a shared file pointer", Box::pin(job))
        };
        let server = (comm.rank() == KEEPER && comm.size() > 1).then(start).transpose()?;
        Ok(Self { position, questions, answers, asked: AtomicU32::new(0), server })
    }

    /// Moves the pointer on, and returns where it was.
    pub async fn advance(&self, bytes: u64) -> Result<u64> {
        if self.questions.rank() == KEEPER {
            return Ok(self.position.fetch_add(bytes, Relaxed));
        }
        let (mut number, tag) = ([bytes], Tag(self.asked.fetch_add(1, Relaxed) & Tag::MAX.0));
        // SAFETY: the number is read only after both operations, which take turns.
        let buf = unsafe { plain(&mut number) };
        self.questions.send_async(&buf, KEEPER, tag).await?;
        self.answers.recv_async(&buf, KEEPER, tag).await?;
        Ok(number[0])
    }

    /// Ends the service, once no rank will ask again.
    pub async fn stop(&self) -> Result<()> {
        let Some(server) = self.server else { return Ok(()) };
        self.questions.send_async(&Buf::EMPTY, KEEPER, Tag(0)).await?;
        Pending::new(self.questions.engine(), Ok(server)).await.map(drop)
    }
}
