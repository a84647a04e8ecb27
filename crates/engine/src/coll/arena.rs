//! The scratch memory of one operation. A little needs no allocation, and long blocks are kept for the next
//! operation, which then takes no page faults.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};

use tutti_os::sync::lock;

use crate::{Buf, Result, Scratch};

const INLINE_WORDS: usize = 8;
/// The allocator reuses shorter blocks by itself.
const SHORTEST_KEPT: usize = 64 << 10;
/// The most that a process keeps.
const MOST_KEPT: usize = 16 << 20;

struct Block {
    memory: Scratch,
    len: usize,
    is_lent: bool,
}

/// The blocks that are kept, the latest last.
static KEPT: Mutex<Vec<Block>> = Mutex::new(Vec::new());

pub struct Arena {
    inline: UnsafeCell<MaybeUninit<[u128; INLINE_WORDS]>>,
    used_words: AtomicUsize,
    blocks: Mutex<Vec<Block>>,
}

// SAFETY: the cell is reached only by raw pointers to disjoint ranges, which one operation takes one at a time.
unsafe impl Sync for Arena {}

impl Arena {
    #[inline(always)]
    pub fn new() -> Self {
        let inline = UnsafeCell::new(MaybeUninit::uninit());
        Self { inline, used_words: AtomicUsize::new(0), blocks: Mutex::default() }
    }

    /// `len` bytes, aligned for any type.
    #[inline(always)]
    pub fn take(&self, len: usize) -> Result<Room<'_>> {
        let (used, words) = (self.used_words.load(Relaxed), len.div_ceil(size_of::<u128>()));
        let (start, block) = if used + words > INLINE_WORDS {
            self.allocate(len).map(|(start, number)| (start, Some((self, number))))?
        } else {
            self.used_words.store(used + words, Relaxed);
            (self.inline.get().cast::<u128>().wrapping_add(used).cast(), None)
        };
        // SAFETY: the memory lasts as long as the arena, even once it is given back. Every send and receive borrows the
        // arena's call, so none outlives the arena or sees it move.
        Ok(Room { buf: unsafe { Buf::bytes(start, len) }, block })
    }

    /// Gives the start of a block, and its number.
    #[inline(never)]
    fn allocate(&self, len: usize) -> Result<(*mut u8, usize)> {
        let suits = |block: &Block| !block.is_lent && (len..=len.saturating_mul(2)).contains(&block.len);
        let mut blocks = lock(&self.blocks);
        let number = blocks.iter().position(suits).unwrap_or(blocks.len());
        if number == blocks.len() {
            let reuse = || {
                let mut kept = lock(&KEPT);
                kept.iter().rposition(suits).map(|place| kept.remove(place))
            };
            blocks.push(match (len >= SHORTEST_KEPT).then(reuse).flatten() {
                Some(block) => block,
                None => Block { memory: Scratch::new(len)?, len, is_lent: false },
            });
        }
        blocks[number].is_lent = true;
        Ok((blocks[number].memory.start(), number))
    }

    #[inline(never)]
    fn give_back(&self, number: usize) {
        lock(&self.blocks)[number].is_lent = false;
    }
}

/// A buffer in one piece. If it is scratch, the operation may use that again once this is dropped.
pub struct Room<'a> {
    buf: Buf,
    block: Option<(&'a Arena, usize)>,
}

impl From<Buf> for Room<'_> {
    #[inline(always)]
    fn from(buf: Buf) -> Self {
        Self { buf, block: None }
    }
}

impl std::ops::Deref for Room<'_> {
    type Target = Buf;

    #[inline(always)]
    fn deref(&self) -> &Buf {
        &self.buf
    }
}

impl Drop for Room<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some((arena, number)) = self.block {
            arena.give_back(number);
        }
    }
}

#[inline(never)]
fn keep(blocks: &mut Vec<Block>) {
    for block in blocks.drain(..).filter(|block| (SHORTEST_KEPT..=MOST_KEPT).contains(&block.len)) {
        let mut kept = lock(&KEPT);
        kept.push(block);
        while kept.iter().map(|block| block.len).sum::<usize>() > MOST_KEPT {
            kept.remove(0);
        }
    }
}

impl Drop for Arena {
    #[inline(always)]
    fn drop(&mut self) {
        let blocks = self.blocks.get_mut().unwrap_or_else(PoisonError::into_inner);
        if !blocks.is_empty() {
            keep(blocks);
        }
    }
}
