//! How to use the chosen provider: what its attributes say, and what only its manual does.

use tutti_params::Registry;

use super::environment::{ProviderMonitor, RXM_OVER_TCP, RXM_PACKET};
use super::packet::HEAD;
use super::provider::{Choice, is_hardware};
use super::{settings, sys};
use crate::fork_safety::kernel_copies_pinned_pages;
use crate::framing::PREFIX;

/// It is the same for all of a rank's shards. The endpoint's own limits come on top.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// The longest packet that the provider sends without a rendezvous of its own.
    pub packet: usize,
    /// See [`Limits`](crate::Limits).
    pub eager_limit: usize,
    pub nonblocking_eager_limit: usize,
    /// The longest payload that is cut into ordinary packets while a large one is free.
    pub longest_split: usize,
    /// How many more frames of a burst go alone than over TCP. Where a send is cheap, waiting for a poll costs more.
    pub frames_before_gathering: u8,
    /// See [`RemoteLimits::batched_below`](crate::remote::RemoteLimits::batched_below).
    pub batched_below: usize,
    /// Whether a descriptor, if it has one, announces all that a poll must do.
    pub may_wait: bool,
    /// Whether the card serves a peer's gets by itself.
    pub offloads_gets: bool,
    /// Whether local buffers are registered too.
    pub uses_descriptors: bool,
    /// Whether registering pins pages.
    pub pins: bool,
    /// Whether the user's memory may be registered.
    pub may_register: bool,
    /// How many bytes, and how many regions, may stay registered while they are not in use.
    pub cache: (usize, usize),
    pub has_atomics: bool,
    pub has_device_memory: bool,
    /// Whether a target must have the origin in its address vector before any RMA.
    pub target_needs_address: bool,
}

impl Tuning {
    pub fn new(choice: &Choice, registry: &Registry) -> Self {
        let offer = &choice.offers[0];
        let (core, is_hardware) = (offer.core(), is_hardware(offer));
        let is_rxd = offer.provider.ends_with("ofi_rxd");
        let is_over_sockets = !is_hardware && !matches!(core, "shm" | "sm2");
        let is_stream = matches!(offer.title(), "tcp" | "net");
        let (packet, eager_limit, nonblocking_eager_limit) = match offer.title() {
            // On a socket, each further packet is a system call.
            _ if is_stream => ((128 << 10) + HEAD + PREFIX, 256 << 10, 240 << 10),
            RXM_OVER_TCP => (RXM_PACKET, 128 << 10, 128 << 10),
            "shm" => (4 << 10, 32 << 10, 32 << 10),
            _ => (16 << 10, 64 << 10, 64 << 10),
        };
        let pins = is_hardware || offer.mr_mode & (sys::MR_ALLOCATED | sys::MR_LOCAL) != 0;
        // cxi registers local buffers by itself, and a range can be watched through only one userfaultfd.
        let caches_itself = core == "cxi" && choice.monitor == ProviderMonitor::Userfaultfd;
        let packet = registry.get_or(&settings::PACKET_SIZE, packet);
        let eager_limit = registry.get_or(&settings::EAGER_LIMIT, eager_limit);
        Self {
            packet,
            eager_limit,
            nonblocking_eager_limit: registry.get_or(&settings::EAGER_LIMIT, nonblocking_eager_limit),
            // Other providers have a rendezvous of their own for a large packet.
            longest_split: if is_stream { packet - HEAD - PREFIX } else { eager_limit },
            frames_before_gathering: if is_over_sockets { 0 } else { 6 },
            batched_below: if is_hardware { 0 } else { (packet / 2).min(32 << 10) },
            // PSM signals only from a thread of its own, and rxd must be polled to send again what was dropped.
            may_wait: registry.get(&settings::WAIT_OBJECT) && !core.starts_with("psm") && !is_rxd,
            offloads_gets: matches!(core, "verbs" | "efa" | "cxi" | "gni"),
            uses_descriptors: offer.mr_mode & sys::MR_LOCAL != 0 || core == "efa",
            pins,
            may_register: match registry.get(&settings::RMA) {
                "auto" => !pins || kernel_copies_pinned_pages(),
                choice => choice == "always",
            },
            cache: (
                if caches_itself { 0 } else { registry.get(&settings::CACHE_SIZE) },
                if offer.regions == 0 { 256 } else { offer.regions.min(256) },
            ),
            // Those of rxd crash in libfabric 1.17.
            has_atomics: offer.caps & sys::ATOMIC != 0 && !is_rxd,
            has_device_memory: offer.caps & sys::HMEM != 0,
            target_needs_address: offer.title() == "efa-direct",
        }
    }
}
