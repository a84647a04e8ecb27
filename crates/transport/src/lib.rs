//! Tutti's transports, which carry frames between processes: reliably, and in order between any two.
//!
//! A transport knows nothing of MPI. A frame is a [`Header`] and a payload, and the engine gives them meaning. Where it
//! can, a transport also offers [remote memory](remote).
//!
//! This crate is no stable interface. Programs use `tutti-mpi`.

mod burst;
pub mod closing;
pub mod copy;
mod directory;
pub mod fabric;
pub mod fork_safety;
mod frame;
mod framing;
pub mod liveness;
pub mod loopback;
pub mod memory;
pub mod memory_monitor;
pub mod nics;
pub mod ofi;
pub mod probe;
pub mod registration_cache;
pub mod remote;
pub mod sm;
pub mod tcp;
pub mod ucx;
pub mod wakeup;
mod watcher;

pub use directory::{Directory, Identity, Member, PeerAddress, PeerId};
pub use frame::{Header, Payload, Urgency};
use remote::RemoteMemory;
use tutti_params::{Component, Framework, Spec};
pub use tutti_placement::NodeMap;

/// The transports that a job may use.
pub static BTL: Framework = Framework::new(
    "btl",
    "The transports to use, such as `sm,self`, or after `^` those to leave out.",
    &[
        Component::new("self", 100, "Messages from a rank to itself. It is always on."),
        Component::new("sm", 50, "Shared memory, between ranks on one node.").aliases(&["vader"]),
        Component::new("ucx", 30, "UCX, for InfiniBand and RoCE."),
        Component::new("ofi", 20, "libfabric, for InfiniBand, Omni-Path, EFA and Slingshot."),
        Component::new("tcp", 10, "TCP, over IPv4 or IPv6."),
    ],
);

/// The settings of this crate.
pub static SETTINGS: &[&Spec] = &[
    BTL.spec(),
    ofi::settings::CACHE_SIZE.spec(),
    ofi::settings::DEVICE_MEMORY.spec(),
    ofi::settings::EAGER_LIMIT.spec(),
    ofi::settings::LIBRARY.spec(),
    ofi::settings::MOST_NICS.spec(),
    ofi::settings::NICS.spec(),
    ofi::settings::PACKET_SIZE.spec(),
    ofi::settings::PROBE_TIMEOUT.spec(),
    ofi::settings::PROVIDER.spec(),
    ofi::settings::RMA.spec(),
    ofi::settings::WAIT_OBJECT.spec(),
    sm::settings::EAGER_LIMIT.spec(),
    sm::settings::STREAMING.spec(),
    sm::settings::REPLY_IN_PLACE.spec(),
    sm::settings::STRING_COPY.spec(),
    sm::settings::INBOX_RANKS.spec(),
    sm::settings::RING_AFTER.spec(),
    sm::settings::POOL_SIZE.spec(),
    sm::settings::RING_SIZE.spec(),
    sm::settings::SINGLE_COPY.spec(),
    tcp::settings::CONGESTION.spec(),
    tcp::settings::EAGER_LIMIT.spec(),
    tcp::settings::IF_EXCLUDE.spec(),
    tcp::settings::IF_INCLUDE.spec(),
    tcp::settings::PORT_MIN.spec(),
    tcp::settings::PORT_RANGE.spec(),
    tcp::settings::TIMEOUT.spec(),
    ucx::settings::CACHE_SIZE.spec(),
    ucx::settings::EAGER_LIMIT.spec(),
    ucx::settings::LIBRARY.spec(),
    ucx::settings::PML.spec(),
    ucx::settings::PROBE_TIMEOUT.spec(),
    ucx::settings::RMA.spec(),
];

/// Why a peer cannot be reached. The text says what to do.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub String);

/// The result of using a transport.
pub type Result<T> = std::result::Result<T, Error>;

/// The sizes that suit the way to one peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The longest payload of a frame. It is at least 64.
    pub frame: usize,
    /// The shortest piece worth a frame of its own, so that the receiver can start on a message early.
    pub piece: usize,
    /// The longest message to send before its receive is known to be posted.
    pub eager: usize,
    /// The same for a send that the program holds a request for. It may be lower: such sends overlap their
    /// rendezvous, and programs count on being able to cancel a long one.
    pub nonblocking_eager: usize,
}

impl Limits {
    /// Limits that are the same for blocking and nonblocking sends.
    pub const fn new(frame: usize, piece: usize, eager: usize) -> Self {
        Self { frame, piece, eager, nonblocking_eager: eager }
    }
}

/// What a rank got on a fabric, and why, in words for people.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Description {
    /// The library, its version and its provider.
    pub provider: String,
    /// The NICs. The first carries the frames.
    pub nics: Vec<String>,
    /// How messages of each length, and one-sided operations, move.
    pub protocol: String,
    /// A phrase for each of those choices.
    pub reasons: Vec<String>,
    /// The lengths of payload at which the transport's own way of sending a frame changes.
    pub switches: Vec<usize>,
}

/// A place in a frame that arrives bit by bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    /// The frame's header.
    pub header: Header,
    /// The length of its whole payload.
    pub len: usize,
    /// How much of that has been handed over.
    pub offset: usize,
}

impl Part {
    /// How much is still to come.
    pub fn rest(&self) -> usize {
        self.len - self.offset
    }
}

/// Takes the frames that arrive.
pub trait Sink {
    /// Handles one frame. The payload is the transport's again once this returns.
    fn deliver(&mut self, from: PeerId, header: &Header, payload: &[u8]);

    /// Whether some receive waits for frames. A transport that can keep them for free may stop when that ends, so that
    /// a message whose receive is about to be posted is not first copied aside.
    fn is_waiting(&self) -> bool {
        false
    }

    /// Handles the next bytes of a frame, of which there is at least one. At offset 0 it may decline, by returning
    /// false, and is then given the frame whole. No other frame from the peer comes between the parts.
    fn deliver_part(&mut self, _from: PeerId, _part: &Part, _bytes: &[u8]) -> bool {
        false
    }

    /// Where the rest of a frame whose first part was taken may be written, until [`Sink::written_in_place`].
    fn destination(&mut self, _from: PeerId, _part: &Part) -> Option<*mut u8> {
        None
    }

    /// Handles `len` bytes that were written to the [`Sink::destination`] of `part`.
    fn written_in_place(&mut self, _from: PeerId, _part: &Part, _len: usize) {}

    /// Hears that the operation on remote memory with this token is over. If it has not `succeeded`, frames carry its
    /// bytes instead, so a peer that is lost must be reported too.
    fn complete(&mut self, _token: u64, _succeeded: bool) {}

    /// Hears that nothing more will come from `peer`, and that frames for it are dropped. An error ends the job.
    fn lose(&mut self, _peer: PeerId, why: Error) -> Result<()> {
        Err(why)
    }

    /// Hears that a process of another job has ended or hung up, and that the transport has forgotten it. Another
    /// frame for it needs a new [`Transport::connect`].
    fn part_with(&mut self, _peer: PeerId) {}
}

/// One shard's way to some of its peers. Its methods run under the shard's lock.
pub trait Transport: Send {
    /// The component's name.
    fn name(&self) -> &'static str;

    /// Whether it drives a [fabric](crate::fabric) through a library.
    fn is_fabric(&self) -> bool {
        false
    }

    /// What it chose, if it had any choice.
    fn describe(&self) -> Option<Description> {
        None
    }

    /// Prepares to send to `peer`. An error says why this transport cannot, and the next one is tried.
    fn connect(&mut self, peer: PeerId) -> Result<Limits>;

    /// Sends a whole frame to a connected peer, or returns false if there is no room just now. An error means that
    /// the peer is lost.
    fn send(&mut self, to: PeerId, header: &Header, payload: Payload<'_>) -> Result<bool>;

    /// As [`Transport::send`], for a frame that is offered again until it is taken, and until then is the only
    /// one for the peer with this header. So it can leave bit by bit, without a copy.
    fn send_steadily(&mut self, to: PeerId, header: &Header, payload: Payload<'_>) -> Result<bool> {
        self.send(to, header, payload)
    }

    /// Hears whether frames for `peer` are waiting for room.
    fn set_blocked(&mut self, _peer: PeerId, _is_blocked: bool) {}

    /// Has `peer` read every frame so far before it sends much more, if it would not anyway.
    fn require_reading(&mut self, _peer: PeerId) {}

    /// Its access to peers' memory, if it has any.
    fn remote_memory(&mut self) -> Option<&mut dyn RemoteMemory> {
        None
    }

    /// Delivers what has arrived, and moves on what is being sent. Returns whether anything happened.
    fn poll(&mut self, sink: &mut dyn Sink) -> Result<bool>;

    /// Delivers what it can of the frames from a peer that has died, and from then on none. Nothing more is sent
    /// to that peer. It is called only where failures are tolerated.
    fn forget(&mut self, _peer: PeerId, _sink: &mut dyn Sink) {}

    /// Sees to it that the rank's doorbell rings when `poll` next has work. One more `poll` follows.
    fn prepare_to_sleep(&mut self) {}

    /// Wakes the progress thread of peers that are holding this rank up. Returns whether any still is.
    fn wake_peers(&mut self) -> bool {
        false
    }

    /// As [`Transport::wake_peers`], for a rank that is kept busy by others. It spares the peers that are getting on.
    fn wake_stalled_peers(&mut self) {}

    /// Starts to tell the peers that `is_left` picks that an exit of this process is no failure, unless it sends them
    /// more first.
    fn begin_leaving(&mut self, _is_left: &dyn Fn(PeerId) -> bool) {}

    /// Whether those peers will get that word, and every frame before it, even if this process exits now.
    fn has_left(&mut self) -> bool {
        true
    }

    /// Lets go of what would outlast the process, which is about to exit.
    fn dismantle(self: Box<Self>) {}
}
