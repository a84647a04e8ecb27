//! Opening and closing windows, and exposing their memory.

use tutti_transport::remote::{MemoryKind, Registration, Span, Usage};

use super::Window;
use crate::one_sided::{Options, Updater};
use crate::shard::Shard;
use crate::shard::endpoints::Route;
use crate::slab::NONE;
use crate::{Channel, Rank, Result};

/// A dynamic window registers regions of at least this length. Registering costs more than frames do for a shorter one.
const SHORTEST_REGISTERED: usize = 4 << 10;

/// What a rank tells the others of its part in a window.
#[derive(Clone, Copy)]
pub struct Member {
    /// Its shard's number for the window.
    pub window: u32,
    /// Where its shared words are, if it has any.
    pub slot: Option<usize>,
}

impl Shard {
    /// Makes a window over `channel`, with no memory yet. Also gives the address of its shared words, or 0.
    pub fn open_window(&mut self, channel: &Channel, options: &Options, update: Updater) -> (Member, usize) {
        let sm = self.endpoints.sm.as_ref().filter(|_| options.shares_memory);
        let words = sm.and_then(|sm| sm.take_window_words());
        let (slot, address) = words.as_ref().map(|words| (words.slot(), words.as_ptr().addr())).unzip();
        let before = &channel.peers().members()[..channel.rank().index()];
        let window = self.state.one_sided.windows.insert(Window {
            context: channel.context(),
            rank: channel.rank(),
            peers: channel.peers().clone(),
            place: before.iter().filter(|&&peer| self.directory.is_nearby(peer)).count(),
            members: Vec::new(),
            keys: Vec::new(),
            links: vec![NONE; channel.peers().size()],
            active: Vec::new(),
            exposure: Default::default(),
            update,
            lock: Default::default(),
            fences: Default::default(),
            words,
            network: None,
            // Valgrind would call what a peer has put here uninitialised.
            may_copy: options.remote_memory && options.shares_memory && !tutti_os::cross::under_valgrind(),
            is_dynamic: options.is_dynamic,
            is_crowded: channel.engine().is_crowded(),
        });
        (Member { window, slot }, address.unwrap_or(0))
    }

    /// Makes a window use the first network that has remote memory. Gives whether that has atomic operations.
    pub fn use_network(&mut self, window: u32) -> Option<bool> {
        let (route, has_atomics) = self.endpoints.all().find_map(|(route, transport)| {
            let memory = transport.remote_memory().filter(|_| matches!(route, Route::Network(_)))?;
            Some((route, memory.has_atomics(4) && memory.has_atomics(8)))
        })?;
        self.state.one_sided.windows[window].network = Some(route);
        Some(has_atomics)
    }

    /// Exposes `len` bytes at `start`. Returns whether the window's network reaches them.
    ///
    /// # Safety
    /// They must stay valid until they are detached, or the window is closed.
    pub unsafe fn attach(&mut self, window: u32, start: usize, len: usize) -> Result<bool> {
        let window = &mut self.state.one_sided.windows[window];
        let Some(region) = window.exposure.attach(start, len)? else { return Ok(true) };
        let network = window.network.filter(|_| !window.is_dynamic || len >= SHORTEST_REGISTERED);
        // Few cards have atomic operations on device memory, so frames carry every access to that.
        let network = network.filter(|_| tutti_gpu::locate(start as *const u8).is_none());
        let Some(memory) = network.and_then(|network| self.endpoints.remote_memory(network)) else {
            return Ok(false);
        };
        let span = Span { start: start as *mut u8, len, kind: MemoryKind::Host };
        // SAFETY: the caller's promise is the same.
        region.registered = unsafe { memory.register(span, Usage::Window) }.map(|registration| {
            let mut key = Vec::new();
            memory.write_key(registration, &mut key);
            (registration, key)
        });
        Ok(region.registered.is_some())
    }

    /// Stops exposing the region at `start`. Gives the ranks that must forget its key before it is
    /// [deregistered](Self::deregister).
    pub fn detach(&mut self, window: u32, start: usize) -> Result<(Vec<Rank>, Option<Registration>)> {
        let region = self.state.one_sided.windows[window].exposure.detach(start)?;
        Ok((region.known_to, region.registered.map(|registered| registered.0)))
    }

    pub fn deregister(&mut self, window: u32, registration: Registration) {
        let network = self.state.one_sided.windows[window].network;
        let memory = network.and_then(|network| self.endpoints.remote_memory(network));
        memory.into_iter().for_each(|memory| memory.deregister(registration));
    }

    /// A window's registered regions, as [`Remote::learn`](super::remote::Remote::learn) reads them.
    pub fn window_keys(&self, window: u32) -> Vec<u8> {
        let mut keys = Vec::new();
        for (&start, region) in &self.state.one_sided.windows[window].exposure.regions {
            if let Some((_, key)) = &region.registered {
                keys.extend([start, region.end, key.len() + 1].map(usize::to_le_bytes).as_flattened());
                keys.extend(key);
            }
        }
        keys
    }

    /// Lets a window be an origin, once it knows its ranks.
    pub fn connect_window(&mut self, window: u32, members: Vec<Member>, keys: Vec<Vec<u8>>) {
        let window = &mut self.state.one_sided.windows[window];
        (window.members, window.keys) = (members, keys);
    }

    /// Gives back all that a window has. One that a network is still working for only stops being a target.
    pub fn close_window(&mut self, id: u32) {
        let one_sided = &mut self.state.one_sided;
        let window = &mut one_sided.windows[id];
        let mut memory = window.network.and_then(|network| self.endpoints.remote_memory(network));
        let regions = std::mem::take(&mut window.exposure).regions.into_values();
        for (registration, _) in regions.filter_map(|region| region.registered) {
            memory.iter_mut().for_each(|memory| memory.deregister(registration));
        }
        let links: Vec<u32> = window.links.iter().copied().filter(|&link| link != NONE).collect();
        if links.iter().any(|&link| !one_sided.links[link].remote.is_idle()) {
            return links.into_iter().for_each(|link| one_sided.links[link].target = Default::default());
        }
        for number in links {
            let mut link = one_sided.links.remove(number);
            if link.is_listed {
                self.state.peers.at(link.peer).one_sided.retain(|&listed| listed != number);
            }
            link.remote.take_keys().for_each(|key| memory.iter_mut().for_each(|memory| memory.release(key)));
        }
        one_sided.windows.remove(id);
    }
}
