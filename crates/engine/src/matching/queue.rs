//! Entries in order of arrival, with hash indexes that are brought up to date only when someone searches.
//!
//! Most programs match in order, and never pay for a hash. For the rest each entry is hashed once per index.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasherDefault, Hash, Hasher};

use crate::slab::{NONE, Slab};
use crate::{Context, Envelope, Rank, Tag};

/// How many counts [`Queue::may_hold`] keeps.
const BUCKETS: usize = 64;

/// A search looks at this many entries in turn before it turns to an index. An exchange with the neighbours in a grid
/// then needs none.
const SCANNED: usize = 8;

/// Which wildcards an envelope has: bit 0 for the tag, and bit 1 for the source.
pub fn wildcards(envelope: &Envelope) -> usize {
    usize::from(envelope.tag == Tag::ANY) | usize::from(envelope.source == Rank::ANY) << 1
}

/// `envelope` with these `wildcards` put in.
pub fn widen(envelope: &Envelope, wildcards: usize) -> Envelope {
    Envelope {
        context: envelope.context,
        source: if wildcards & 2 == 0 { envelope.source } else { Rank::ANY },
        tag: if wildcards & 1 == 0 { envelope.tag } else { Tag::ANY },
    }
}

#[derive(PartialEq, Eq)]
struct Key(Envelope);

impl Hash for Key {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.0.context.0[0] ^ (u64::from(self.0.source.0) << 32 | u64::from(self.0.tag.0)));
    }
}

/// One folded multiplication, which is enough because contexts are random already.
#[derive(Default)]
struct Fold(u64);

impl Hasher for Fold {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    fn write_u64(&mut self, word: u64) {
        let product = u128::from(self.0 ^ word) * 0x9e37_79b9_7f4a_7c15;
        self.0 = product as u64 ^ (product >> 64) as u64;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// A node's neighbours in a list, or a list's last and first nodes.
#[derive(Clone, Copy)]
struct Links {
    before: u32,
    after: u32,
}

const UNLINKED: Links = Links { before: NONE, after: NONE };

pub struct Node<T, const N: usize> {
    pub value: T,
    pub envelope: Envelope,
    /// Its place in the order of arrival.
    pub serial: u64,
    order: Links,
    chains: [Links; N],
    /// Bit `n` is set if it is in index `n`.
    indexed: u8,
}

/// A queue with `N` indexes. Index `n` files each entry under its envelope widened by the wildcards `n`.
pub struct Queue<T, const N: usize> {
    pub nodes: Slab<Node<T, N>>,
    oldest: u32,
    newest: u32,
    serial: u64,
    indexes: [HashMap<Key, Links, BuildHasherDefault<Fold>>; N],
    /// For each index, the oldest entry that it lacks. It lacks all later ones too.
    unindexed: [u32; N],
    pub by_context: [u32; BUCKETS],
}

impl<T, const N: usize> Default for Queue<T, N> {
    fn default() -> Self {
        Self {
            nodes: Slab::default(),
            oldest: NONE,
            newest: NONE,
            serial: 0,
            indexes: std::array::from_fn(|_| HashMap::default()),
            unindexed: [NONE; N],
            by_context: [0; BUCKETS],
        }
    }
}

impl<T, const N: usize> Queue<T, N> {
    /// False means that no entry has `context`.
    #[inline(always)]
    pub fn may_hold(&self, context: Context) -> bool {
        self.by_context[context.0[0] as usize % BUCKETS] != 0
    }

    #[inline(always)]
    pub fn oldest(&self) -> Option<(u32, &Envelope)> {
        Some((self.oldest, &self.nodes.get(self.oldest)?.envelope))
    }

    /// The entries that are queued, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (u32, &Node<T, N>)> {
        let with_node = |id| Some((id, self.nodes.get(id)?));
        std::iter::successors(with_node(self.oldest), move |(_, node)| with_node(node.order.after))
    }

    /// The oldest entry that `fits`, or that there is none, if a look at the first few settles that.
    #[inline(always)]
    pub fn scan(&self, fits: impl Fn(&Envelope) -> bool) -> Option<Option<u32>> {
        let mut id = self.oldest;
        for _ in 0..SCANNED {
            let Some(node) = self.nodes.get(id) else { return Some(None) };
            if fits(&node.envelope) {
                return Some(Some(id));
            }
            id = node.order.after;
        }
        None
    }

    /// The entries that are queued, newest first.
    pub fn iter_back(&self) -> impl Iterator<Item = (u32, &Node<T, N>)> {
        let with_node = |id| Some((id, self.nodes.get(id)?));
        std::iter::successors(with_node(self.newest), move |(_, node)| with_node(node.order.before))
    }

    #[inline(always)]
    pub fn push(&mut self, envelope: Envelope, value: T) -> u32 {
        self.serial += 1;
        let order = Links { before: self.newest, after: NONE };
        let id = self.nodes.insert(Node {
            value,
            envelope,
            serial: self.serial,
            order,
            chains: [UNLINKED; N],
            indexed: 0,
        });
        match self.nodes.get_mut(self.newest) {
            Some(newest) => newest.order.after = id,
            None => self.oldest = id,
        }
        self.newest = id;
        self.unindexed.iter_mut().filter(|first| **first == NONE).for_each(|first| *first = id);
        self.by_context[envelope.context.0[0] as usize % BUCKETS] += 1;
        id
    }

    /// Takes an entry out of the queue. It stays among the nodes.
    #[inline(always)]
    pub fn unlink(&mut self, id: u32) {
        let node = &self.nodes[id];
        let (Links { before, after }, indexed) = (node.order, node.indexed);
        self.by_context[node.envelope.context.0[0] as usize % BUCKETS] -= 1;
        *self.nodes.get_mut(before).map_or(&mut self.oldest, |node| &mut node.order.after) = after;
        *self.nodes.get_mut(after).map_or(&mut self.newest, |node| &mut node.order.before) = before;
        self.unindexed.iter_mut().filter(|first| **first == id).for_each(|first| *first = after);
        if indexed != 0 {
            self.unindex(id);
        }
    }

    #[inline(never)]
    fn unindex(&mut self, id: u32) {
        let Node { envelope, chains, indexed, .. } = self.nodes[id];
        for n in (0..N).filter(|n| indexed & 1 << n != 0) {
            let Links { before, after } = chains[n];
            let Entry::Occupied(mut ends) = self.indexes[n].entry(Key(widen(&envelope, n))) else {
                unreachable!("an indexed entry is on its key's chain")
            };
            *self.nodes.get_mut(before).map_or(&mut ends.get_mut().after, |node| &mut node.chains[n].after) =
                after;
            *self
                .nodes
                .get_mut(after)
                .map_or(&mut ends.get_mut().before, |node| &mut node.chains[n].before) = before;
            if ends.get().after == NONE {
                ends.remove();
            }
        }
    }

    /// The oldest entry that index `n` files under `key`.
    #[inline(never)]
    pub fn search(&mut self, n: usize, key: Envelope) -> Option<u32> {
        while let Some(node) = self.nodes.get_mut(self.unindexed[n]) {
            let id = std::mem::replace(&mut self.unindexed[n], node.order.after);
            let ends = self.indexes[n].entry(Key(widen(&node.envelope, n))).or_insert(UNLINKED);
            let last = std::mem::replace(&mut ends.before, id);
            node.chains[n].before = last;
            node.indexed |= 1 << n;
            *self.nodes.get_mut(last).map_or(&mut ends.after, |node| &mut node.chains[n].after) = id;
        }
        self.indexes[n].get(&Key(key)).map(|ends| ends.after)
    }
}
