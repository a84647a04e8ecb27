//! One rank's end of the one-sided operations among a group. It is both an origin and a target.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tutti_datatype::{Builtin, Predefined};
use tutti_params::verbose;
use tutti_transport::remote::Atomic;

use super::{
    Action, Completion, GRANT, Lock, LockRequest, Manner, Operation, Options, Place, Updater, Words,
};
use crate::shard::one_sided::{Command, Issued, KEY_REPLY, Member};
use crate::{Buf, Channel, Comm, Engine, Pending, Rank, RequestId, Result, Tag};

/// What a rank tells the others of its [`Endpoint`]: its number, its flags, and the slot and address of its words.
pub type Address = [usize; 4];

/// The flags of an [`Address`].
const SHARED_WORDS: usize = 1;
const NETWORK_WORDS: usize = 2;
const USES_NETWORK: usize = 4;
const HAS_KEYS: usize = 8;
const HAS_MAPPED_PEERS: usize = 16;

/// How many words there are, besides the network's one for every 64 ranks.
const WORDS: usize = 4;
/// With more ranks than this, acks and a barrier cost less than a frame from each rank to each other.
const FEW_RANKS: usize = 8;

/// Until it is dropped, peers may access the memory that it exposes.
pub struct Endpoint {
    channel: Channel,
    id: u32,
    address: Address,
    words: Words,
    /// Where each rank's words are in its own process.
    word_addresses: Vec<usize>,
    _network_words: Box<[AtomicU64]>,
    /// The flags that any rank has.
    any: usize,
}

impl Endpoint {
    /// Exposes `ranges`, each an address and a length, to the peers of `comm`. It can be an origin once it is
    /// [connected](Self::connect).
    ///
    /// # Safety
    /// As for [`Endpoint::attach`].
    pub unsafe fn new(
        comm: &Comm,
        ranges: &[(usize, usize)],
        options: Options,
        update: Updater,
    ) -> Result<Self> {
        let (directory, channel) = (comm.engine().directory(), Channel::clone(comm));
        let is_one_node = comm.group().members().iter().all(|&peer| directory.is_nearby(peer));
        let (Member { window: id, slot }, shared_words) =
            comm.shard.lock().open_window(comm, &options, update);
        let (words, word_addresses) = (Words::None, Vec::new());
        let mut endpoint = Self {
            channel,
            id,
            address: [0; 4],
            words,
            word_addresses,
            _network_words: Box::new([]),
            any: 0,
        };

        let mut shard = comm.shard.lock();
        let is_local = is_one_node && (shared_words != 0 || comm.size() == 1);
        let network = (options.remote_memory && !is_local).then(|| shard.use_network(id)).flatten();
        let (mut flags, mut is_registered, mut words) = (0, true, 0);
        for &(start, len) in ranges.iter().filter(|range| range.1 > 0) {
            // SAFETY: the caller's promise is the same.
            is_registered &= unsafe { shard.attach(id, start, len) }?;
        }
        if is_local && shared_words != 0 {
            // SAFETY: the window keeps its shared words. Ranks that cannot map them use frames on them.
            unsafe { shard.attach(id, shared_words, WORDS * size_of::<u64>()) }?;
            (flags, words) = (SHARED_WORDS, shared_words);
        } else if network == Some(true)
            && is_registered
            && options.network_atomics
            && !options.is_dynamic
            && comm.is_of_one_job()
        {
            endpoint._network_words =
                (0..WORDS + comm.size().div_ceil(64)).map(|_| AtomicU64::new(0)).collect();
            words = endpoint._network_words.as_ptr().addr();
            // SAFETY: they are dropped after the window has been closed.
            flags = NETWORK_WORDS
                * usize::from(unsafe { shard.attach(id, words, size_of_val(&*endpoint._network_words)) }?);
        }
        drop(shard);
        if network.is_some() && !is_registered {
            verbose!(
                Protocol,
                "the network cannot register a window's memory, so accesses to it come in frames"
            );
        }
        flags |= (USES_NETWORK * usize::from(network.is_some()))
            | (HAS_KEYS * usize::from(network.is_some() && !options.is_dynamic))
            | (HAS_MAPPED_PEERS * usize::from(options.has_mapped_peers));
        endpoint.address = [id as usize, flags, slot.map_or(0, |slot| slot + 1), words];
        Ok(endpoint)
    }

    /// What every other rank must be told.
    pub fn address(&self) -> Address {
        self.address
    }

    /// Takes in the address of each rank of `comm`, and exchanges keys if there are any. It opens no connection for the
    /// endpoint itself.
    pub async fn connect(&mut self, comm: &Comm, addresses: Vec<Address>) -> Result<()> {
        let all = addresses.iter().fold(!0, |all, address| all & address[1]);
        self.any = addresses.iter().fold(0, |any, address| any | address[1]);
        self.words = match all {
            _ if all & SHARED_WORDS != 0 => Words::Shared,
            _ if all & NETWORK_WORDS != 0 => Words::Network,
            _ => Words::None,
        };
        if self.words != Words::None {
            self.word_addresses = addresses.iter().map(|address| address[3]).collect();
        }
        let mut keys = Vec::new();
        if self.any & HAS_KEYS != 0 {
            let own = self.channel.shard.lock().window_keys(self.id);
            keys = comm.allgather_vecs(&own).await?;
            let how = if self.words == Words::Network { "the network's atomics" } else { "frames" };
            verbose!(Protocol, "one-sided locks, and short updates of integers, use {how}");
        }
        let member =
            |address: &Address| Member { window: address[0] as u32, slot: address[2].checked_sub(1) };
        self.channel.shard.lock().connect_window(self.id, addresses.iter().map(member).collect(), keys);
        Ok(())
    }

    #[inline]
    fn engine(&self) -> &Engine {
        self.channel.engine()
    }

    /// Gives requests the label of [`Channel::set_label`].
    pub fn set_label(&self, label: u32) {
        self.channel.set_label(label);
    }

    /// Where the ranks' words are. All ranks give the same answer.
    #[inline]
    pub fn words(&self) -> Words {
        self.words
    }

    /// Whether a network may carry out this rank's accesses, and so in any order.
    #[inline]
    pub fn uses_network(&self) -> bool {
        self.address[1] & USES_NETWORK != 0
    }

    /// Lets the peers access `len` bytes at `start`.
    ///
    /// # Safety
    /// They must be valid until they are detached, or the endpoint is dropped.
    pub unsafe fn attach(&self, start: *mut u8, len: usize) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.channel.shard.lock().attach(self.id, start as usize, len) }.map(drop)
    }

    /// Undoes [`Endpoint::attach`]. It waits until the peers that have the memory's key have dropped that.
    pub fn detach(&self, start: *mut u8) -> Result<()> {
        let (known_to, registration) = self.channel.shard.lock().detach(self.id, start as usize)?;
        let tell = |rank| self.ask(rank, Command::Forget(start as usize), &mut []);
        let told = known_to.into_iter().try_for_each(tell);
        registration.inspect(|&registration| self.channel.shard.lock().deregister(self.id, registration));
        told
    }

    /// Sends a command, and waits for its reply.
    fn ask(&self, rank: Rank, command: Command, reply: &mut [u8]) -> Result<()> {
        // SAFETY: the flush is over before the reply's borrow is.
        let room = unsafe { Buf::bytes(reply.as_mut_ptr(), reply.len()) };
        self.channel.shard.lock().command(self.id, rank, command, &room);
        self.flush(Some(rank), Completion::Remote)
    }

    /// Starts `action` on `place` at `rank`. Updates from one origin take effect in order.
    ///
    /// If it is requested, and its buffers are still in use on return, gives a request that ends when they are not.
    #[inline]
    pub fn access(
        &self,
        (rank, place): (Rank, &Place),
        action: Action,
        bufs: (&Buf, &Buf),
        manner: Manner,
    ) -> Result<Option<RequestId>> {
        let mut may_ask = true;
        loop {
            let mut shard = self.channel.shard.lock();
            let issued = shard.access(self.engine(), (self.id, rank, place), action, bufs, (manner, may_ask));
            drop(shard);
            match issued {
                Issued::Started if manner.is_requested => {
                    return self.start_flush(Some(rank), Completion::Local);
                }
                Issued::Copied | Issued::Started => return Ok(None),
                Issued::NoRoom => self.await_room(rank),
                Issued::NeedsKey(address) => {
                    self.fetch_key(rank, address)?;
                    may_ask = false;
                }
            }
        }
    }

    #[inline(never)]
    fn await_room(&self, rank: Rank) {
        self.engine().wait_until(|| self.channel.shard.lock().has_room(self.id, rank).then_some(()));
    }

    #[cold]
    fn fetch_key(&self, rank: Rank, address: usize) -> Result<()> {
        let mut reply = [0; KEY_REPLY];
        self.ask(rank, Command::Key(address), &mut reply)?;
        self.channel.shard.lock().learn_key(self.id, rank, &reply);
        Ok(())
    }

    /// Starts to update a word of `width` bytes at `address` of `rank`: by the network if the ranks'
    /// [words](Self::words) are there, and otherwise by the target. Its old value goes to `result`, unless that is empty.
    pub fn atomic(
        &self,
        (rank, address, width): (Rank, usize, usize),
        atomic: Atomic,
        result: &Buf,
    ) -> Result<()> {
        if self.words == Words::Network {
            self.await_room(rank);
            let mut shard = self.channel.shard.lock();
            shard.network_atomic(self.id, (rank, address, width), atomic, result)?;
            shard.keep_going(self.engine(), self.id, rank);
            return Ok(());
        }
        let value = if width == 4 { Predefined::Uint32 } else { Predefined::Uint64 };
        let update = |op, operand| (Action::Update(Operation { op, value, index: None }), [operand, 0], 1);
        let (action, operands, count) = match atomic {
            Atomic::Add(0) if result.size() > 0 => (update(Builtin::NoOp, 0).0, [0; 2], 0),
            Atomic::Add(operand) => update(Builtin::Sum, operand),
            Atomic::And(operand) => update(Builtin::Band, operand),
            Atomic::Or(operand) => update(Builtin::Bor, operand),
            Atomic::Xor(operand) => update(Builtin::Bxor, operand),
            Atomic::Swap(new) => update(Builtin::Replace, new),
            Atomic::CompareSwap { expected, new } => (Action::CompareSwap, [expected, new], 2),
        };
        let narrow = operands.map(|operand| operand as u32);
        let start = if width == 4 { narrow.as_ptr().cast() } else { operands.as_ptr().cast() };
        // SAFETY: so few bytes are copied into the command at once.
        let sent = unsafe { Buf::bytes(start, count * width) };
        let manner = Manner { is_passive: true, is_requested: false };
        self.access((rank, &Place::bytes(address, width)), action, (&sent, result), manner).map(drop)
    }

    /// Has the network update consecutive words from `address`, of which `results` has room for all or none. Returns
    /// false, and does nothing, if this rank has been told to [end](Self::end_network_atomics) that.
    pub fn update_over_network(
        &self,
        (rank, address, width): (Rank, usize, usize),
        atomics: &[Atomic],
        results: &Buf,
    ) -> Result<bool> {
        self.await_room(rank);
        let mut shard = self.channel.shard.lock();
        if shard.have_network_atomics_ended(self.id, rank) {
            return Ok(false);
        }
        for (offset, &atomic) in (0..).step_by(width).zip(atomics) {
            let result = if results.size() > 0 { results.part(offset, width) } else { Buf::EMPTY };
            shard.network_atomic(self.id, (rank, address + offset, width), atomic, &result)?;
        }
        shard.keep_going(self.engine(), self.id, rank);
        Ok(true)
    }

    /// Makes `origin` stop [updating](Self::update_over_network) the data of `target`, and waits until its last update has
    /// taken effect.
    pub fn end_network_atomics(&self, origin: Rank, target: Rank) -> Result<()> {
        let mut is_busy = [1];
        while is_busy != [0] {
            self.ask(origin, Command::EndNetworkAtomics(target), &mut is_busy)?;
        }
        Ok(())
    }

    /// Updates one of the [words](Words) of `rank`, which start as zeros, and gives its value before.
    #[inline]
    pub fn word(&self, rank: Rank, index: usize, atomic: Atomic) -> Result<u64> {
        let is_shared = self.words == Words::Shared;
        let mapped =
            is_shared.then(|| self.channel.shard.lock().update_shared_word(self.id, rank, index, atomic));
        mapped.flatten().map_or_else(|| self.distant_word(rank, index, atomic), Ok)
    }

    #[inline(never)]
    fn distant_word(&self, rank: Rank, index: usize, atomic: Atomic) -> Result<u64> {
        let (mut before, width) = (0_u64, size_of::<u64>());
        // SAFETY: the flush is over before the value goes.
        let result = unsafe { Buf::bytes((&raw mut before).cast(), width) };
        self.atomic((rank, self.word_addresses[rank.index()] + index * width, width), atomic, &result)?;
        self.flush(Some(rank), Completion::Local).map(|()| before)
    }

    /// Asks `rank` for its lock in a frame, and waits. Returns false if the request is turned down.
    pub fn lock(&self, rank: Rank, request: LockRequest) -> Result<bool> {
        let mut is_granted = 0_u8;
        self.channel.shard.lock().notify(self.id, rank, Command::Lock(request));
        // SAFETY: the receive is over before the value goes.
        self.channel.recv(&unsafe { Buf::bytes(&raw mut is_granted, 1) }, rank, GRANT).into_result()?;
        Ok(is_granted != 0)
    }

    /// Queues the release of that lock. The accesses must be [ordered](Completion::Ordered), and a flush must follow.
    pub fn unlock(&self, rank: Rank, kind: Lock) {
        self.channel.shard.lock().command(self.id, rank, Command::Unlock(kind), &Buf::EMPTY);
    }

    /// Sends `rank` an empty message with a tag below 255, which it gets after the accesses so far have taken effect.
    /// Those must be [ordered](Completion::Ordered), and a flush must follow.
    #[inline]
    pub fn notify(&self, rank: Rank, tag: Tag) {
        debug_assert!(tag < GRANT);
        self.channel.shard.lock().notify(self.id, rank, Command::Notify(tag.0 as u8));
    }

    /// Whether [`Endpoint::fence`] may be used. All ranks give the same answer.
    #[inline]
    pub fn can_fence(&self) -> bool {
        (2..=FEW_RANKS).contains(&self.channel.peers().size())
            && self.any & (USES_NETWORK | HAS_MAPPED_PEERS) == 0
    }

    /// Completes every rank's accesses to this one, and this one's as far as `completion` says, with one frame to each.
    pub fn fence(&self, completion: Completion) -> Result<()> {
        let ordered = self.flush(None, Completion::Ordered);
        let (size, me) = (self.channel.peers().size(), self.channel.rank().index());
        let mut shard = self.channel.shard.lock();
        (me + 1..size).chain(0..me).for_each(|rank| shard.notify(self.id, rank.into(), Command::Fence));
        drop(shard);
        let flushed = self.flush(None, completion);
        self.engine().wait_until(|| self.channel.shard.lock().leave_fence(self.id).then_some(()));
        ordered.and(flushed)
    }

    /// Sends what has collected for `target`, or for all. Gives a request that ends when those accesses have come as far
    /// as `completion` says, unless they have already.
    #[inline(never)]
    pub fn start_flush(&self, target: Option<Rank>, completion: Completion) -> Result<Option<RequestId>> {
        self.channel.shard.lock().flush_window(
            self.engine(),
            (self.id, self.channel.label()),
            target,
            completion,
        )
    }

    /// As [`Endpoint::start_flush`], and waits.
    #[inline]
    pub fn flush(&self, target: Option<Rank>, completion: Completion) -> Result<()> {
        let request = self.start_flush(target, completion)?;
        request.map_or(Ok(()), |request| self.channel.finish(Ok(request)).into_result().map(drop))
    }

    /// Waits until all accesses so far have taken effect, as a future.
    pub async fn complete(&self) -> Result<()> {
        let Some(request) = self.start_flush(None, Completion::Remote)? else { return Ok(()) };
        Pending::new(self.engine(), Ok(request)).await.map(drop)
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if !self.engine().closed.load(Relaxed) {
            self.channel.shard.lock().close_window(self.id);
        }
    }
}
