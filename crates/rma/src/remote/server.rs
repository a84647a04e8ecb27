//! The target's side: one task that obeys each origin's commands in the order in which they were sent.
//!
//! It waits only for transfers that the origin has started already, so two servers never wait for each other.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{Ordering::Release, fence};

use tutti_datatype::Datatype;
use tutti_engine::{Buf, Class, Error, Rank, Result, Scratch, Status, Tag, error};
use tutti_os::sync::lock;

use super::command::{Access, Command, LONGEST_MESSAGE, take_number};
use super::{Shared, borrow};
use crate::atomics::perform;
use crate::control::{Gate, Ticket};
use crate::operation::piece_of;
use crate::{Action, Place};

fn malformed() -> Error {
    error!(Intern, "a one-sided command is malformed")
}

pub struct Server {
    shared: Arc<Shared>,
    gate: Gate,
    /// The origins that wait for the lock, in order.
    queue: VecDeque<(Rank, Ticket)>,
    /// The sender and tag of the message in hand.
    origin: (Rank, Tag),
    reply: Vec<u8>,
    /// The address of that message's first access to memory that is not exposed.
    refused: Option<usize>,
}

impl Server {
    pub async fn run(shared: Arc<Shared>) -> Result<Status> {
        // SAFETY: the server keeps the segment beside the gate.
        let gate = unsafe { shared.segment.gate(shared.commands.rank()) };
        let (queue, origin) = (VecDeque::new(), (Rank::NULL, Tag::ANY));
        let mut server = Self { shared, gate, queue, origin, reply: Vec::new(), refused: None };
        let mut inbox = vec![0; LONGEST_MESSAGE];
        loop {
            // SAFETY: the inbox is left alone until the receive is over.
            let room = unsafe { Buf::bytes(inbox.as_mut_ptr(), inbox.len()) };
            let status = server.shared.commands.recv_async(&room, Rank::ANY, Tag::ANY).await?;
            // An empty message has done its work by waking this rank.
            if status.bytes == 0 {
                continue;
            }
            server.origin = (status.source, status.tag);
            match server.answer(&inbox[..status.bytes]).await {
                Ok(ControlFlow::Break(())) => return Ok(Status::EMPTY),
                // The other origins still need this rank.
                Err(error) if error.class() != Class::ProcFailed => return Err(error),
                _ => {}
            }
        }
    }

    async fn answer(&mut self, commands: &[u8]) -> Result<ControlFlow<()>> {
        self.reply.clear();
        self.refused = None;
        let flow = self.obey(commands).await?;
        self.reply.extend(self.refused.iter().flat_map(|address| address.to_le_bytes()));
        // SAFETY: the reply is left alone until the send is over.
        self.send(&unsafe { borrow(&self.reply) }).await.map(|()| flow)
    }

    async fn send(&self, buf: &Buf) -> Result<()> {
        self.shared.replies.send_async(buf, self.origin.0, self.origin.1).await.map(drop)
    }

    async fn receive(&self, buf: &Buf) -> Result<()> {
        self.shared.transfers.recv_async(buf, self.origin.0, self.origin.1).await.map(drop)
    }

    async fn obey(&mut self, mut commands: &[u8]) -> Result<ControlFlow<()>> {
        while !commands.is_empty() {
            // Whoever sees the effect of a command sees that of all before it.
            fence(Release);
            match Command::decode(&mut commands).ok_or_else(malformed)? {
                Command::Access(access) if access.is_short() => self.short(access, &mut commands)?,
                Command::Access(access) => self.long(access).await?,
                Command::Lock(kind) => self.queue.push_back((self.origin.0, self.gate.lock().ask(kind))),
                Command::Unlock(kind) => self.gate.lock().release(kind),
                Command::Stop => return Ok(ControlFlow::Break(())),
            }
        }
        while let Some((origin, _)) = self.queue.pop_front_if(|(_, ticket)| self.gate.lock().admits(*ticket))
        {
            self.shared.grants.send_async(&Buf::EMPTY, origin, Tag(0)).await?;
        }
        Ok(ControlFlow::Continue(()))
    }

    /// The memory that `access` is for, if it is exposed.
    fn locate(&mut self, access: &Access, mut layout: &[u8]) -> Result<Option<Buf>> {
        let (count, datatype) = match layout {
            [] => (access.touched(), Datatype::byte().clone()),
            _ => (take_number(&mut layout).ok_or_else(malformed)?, Datatype::decode(&mut layout)?),
        };
        if !datatype.packed_size(count).is_ok_and(|size| size >= access.touched()) {
            return Err(malformed());
        }
        let place = Place { address: access.address, count, datatype: &datatype };
        if !lock(&self.shared.exposure).covers(&place) {
            self.refused.get_or_insert(access.address);
            return Ok(None);
        }
        // SAFETY: whoever exposed the memory vouched for it.
        Ok(Some(unsafe { place.buf(access.sent, access.fetched) }))
    }

    fn short(&mut self, access: Access, rest: &mut &[u8]) -> Result<()> {
        let (layout, sent) =
            rest.split_off(..access.layout).zip(rest.split_off(..access.sent)).ok_or_else(malformed)?;
        let start = self.reply.len();
        self.reply.resize(start + access.fetched, 0);
        if let Some(target) = self.locate(&access, layout)? {
            // SAFETY: both buffers are done with before this returns, and the reply has just grown by that much.
            let (sent, fetched) =
                unsafe { (borrow(sent), Buf::bytes(self.reply.as_mut_ptr().add(start), access.fetched)) };
            perform(&self.gate, access.action, &target, &sent, &fetched);
        }
        Ok(())
    }

    async fn long(&mut self, access: Access) -> Result<()> {
        let _in_flight = self.shared.commands.engine().in_flight();
        let layout = match access.layout {
            0 => Vec::new(),
            _ => self.shared.transfers.recv_vec(self.origin.0, self.origin.1).await?.0,
        };
        let target = self.locate(&access, &layout)?;
        for (offset, step) in access.pieces() {
            let [sent, fetched] =
                [access.sent, access.fetched].map(|len| len.saturating_sub(offset).min(step));
            match (&target, access.action) {
                (None, _) => self.decline(sent, fetched).await?,
                (Some(target), Action::Copy) if sent > 0 => self.receive(target).await?,
                (Some(target), Action::Copy) => self.send(target).await?,
                (Some(target), action) => {
                    self.update(action, &piece_of(target, offset, step), sent, fetched).await?
                }
            }
        }
        Ok(())
    }

    /// Updates `target` with one piece, which has this many bytes `sent` and `fetched`.
    async fn update(&self, action: Action, target: &Buf, sent: usize, fetched: usize) -> Result<()> {
        let staging = Scratch::new(sent + fetched)?;
        // SAFETY: each transfer is awaited before the memory goes.
        let both = unsafe { staging.buf() };
        let (operands, before) = (both.part(0, sent), both.part(sent, fetched));
        if sent > 0 {
            self.receive(&operands).await?;
        }
        perform(&self.gate, action, target, &operands, &before);
        if fetched > 0 { self.send(&before).await } else { Ok(()) }
    }

    /// Ends the origin's transfers for one piece, and moves no data.
    async fn decline(&self, sent: usize, fetched: usize) -> Result<()> {
        if sent > 0 {
            // Truncation is the point.
            let _ = self.receive(&Buf::EMPTY).await;
        }
        if fetched > 0 { self.send(&Buf::EMPTY).await } else { Ok(()) }
    }
}
