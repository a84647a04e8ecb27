//! What a rank does to its own windows by other means than one-sided calls: through a call's buffer, or by a store.
//!
//! Stores are found by comparing a small window with a copy from the end of the previous call. Loads leave no trace.

use std::ops::Range;

use tutti_evidence::journal::{Access, Effect, Event};

use crate::windows::Window;
use crate::{Buffer, State, record};

/// The longest window that is compared, and all of a rank's together.
const LONGEST: usize = 16 << 10;
const ALL: usize = 64 << 10;
/// How many changed runs of bytes are told at one call.
const MOST_RUNS: usize = 16;

impl Window {
    /// Its memory as it is now.
    fn contents(&self) -> Vec<u8> {
        let Some((_, memory)) = self.memory.first() else { return Vec::new() };
        let mut bytes = vec![0; memory.len()];
        // SAFETY: the user keeps a window's memory until it is freed. What others write meanwhile may be torn.
        unsafe { std::ptr::copy_nonoverlapping(memory.start as *const u8, bytes.as_mut_ptr(), bytes.len()) };
        bytes
    }

    fn local_access(
        &self,
        pieces: Vec<(u64, u64)>,
        effect: Effect,
        value: Vec<u8>,
        site: u32,
        follows_polling: bool,
    ) {
        let (scope, target, lock) = (self.scope, self.me, self.lock_on(self.me));
        let access =
            Access { scope, target, pieces, effect, value, site, lock, is_local: true, follows_polling };
        record::push(Event::Access { access });
    }
}

impl State {
    /// Whether the stores to a new window of `len` bytes can be found.
    pub(crate) fn has_room_for_copy(&self, len: usize) -> bool {
        let copied: usize =
            self.windows.values().filter_map(|window| Some(window.copy.as_ref()?.len())).sum();
        len <= LONGEST && copied + len <= ALL
    }

    /// Copies the windows at the end of a call.
    pub(crate) fn remember_windows(&mut self) {
        for window in self.windows.values_mut().filter(|window| window.copy.is_some()) {
            window.copy = Some(window.contents());
        }
    }

    /// Notes what has changed in the windows before the call at `site`.
    pub(crate) fn find_stores(&mut self, site: u32) {
        for window in self.windows.values() {
            let Some((before, now)) = window.copy.as_ref().map(|before| (before, window.contents())) else {
                continue;
            };
            // Another thread may be in a call that writes there.
            if *before == now || record::with(|record| record.is_threaded()) {
                continue;
            }
            let changed: Vec<_> = (0..now.len()).filter(|&index| before[index] != now[index]).collect();
            for run in changed.chunk_by(|one, next| one + 1 == *next).take(MOST_RUNS) {
                let (start, end) = (run[0], run[0] + run.len());
                let value = now[start..end.min(start + 16)].into();
                window.local_access(
                    vec![(start as u64, end as u64)],
                    Effect::Store,
                    value,
                    site,
                    self.follows_polling(),
                );
            }
        }
    }

    /// Whether any of `span` lies in a window.
    pub(crate) fn is_in_a_window(&self, span: &Range<usize>) -> bool {
        let mut memory = self.windows.values().flat_map(|window| &window.memory);
        memory.any(|(_, memory)| memory.start < span.end && span.start < memory.end)
    }

    /// Notes that the call at `site` reads, or `writes`, the first `len` bytes of `buffer`, if that lies in a window.
    pub(crate) fn note_local_access(&mut self, buffer: &Buffer, mut len: usize, writes: bool, site: u32) {
        if self.windows.is_empty() || !self.is_in_a_window(&buffer.span()) {
            return;
        }
        let mut pieces = buffer.pieces();
        for piece in &mut pieces {
            piece.end = piece.start + piece.len().min(len);
            len -= piece.len();
        }
        for window in self.windows.values() {
            let within = |(offset, memory): &(usize, Range<usize>), piece: &Range<usize>| {
                let (start, end) = (piece.start.max(memory.start), piece.end.min(memory.end));
                (start < end)
                    .then(|| ((start - memory.start + offset) as u64, (end - memory.start + offset) as u64))
            };
            let shared = window
                .memory
                .iter()
                .flat_map(|memory| pieces.iter().filter_map(|piece| within(memory, piece)));
            let (shared, effect) =
                (Vec::from_iter(shared), if writes { Effect::Write } else { Effect::Read });
            if !shared.is_empty() {
                window.local_access(shared, effect, Vec::new(), site, self.follows_polling());
            }
        }
    }
}
