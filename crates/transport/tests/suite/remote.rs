//! What a transport promises of remote memory. One that need not offer it is held to that if it does.

use tutti_mpi_transport::remote::{
    Access, Atomic, MemoryKind, Registration, RemoteKey, RemoteLimits, RemoteMemory, Span, Started, Usage,
};
use tutti_os::memory::SharedMemory;

use crate::Offers;
use crate::job::{Job, pattern, peer};

/// The rank whose memory the others use.
const OWNER: usize = 1;

#[derive(Clone, Copy, Debug)]
enum Action {
    Get,
    Put,
    Update(Atomic),
}

fn span<T>(items: &mut [T]) -> Span {
    Span { start: items.as_mut_ptr().cast(), len: size_of_val(items), kind: MemoryKind::Host }
}

fn part(whole: Span, offset: usize, len: usize) -> Span {
    Span { start: whole.start.wrapping_add(offset), len, ..whole }
}

impl Job {
    fn memory(&mut self, rank: usize) -> &mut dyn RemoteMemory {
        self.ends[rank].transport.remote_memory().expect("it has given limits")
    }

    fn remote_limits(&mut self) -> Option<RemoteLimits> {
        let limits = self.ends[0].transport.remote_memory().and_then(|memory| memory.limits(peer(OWNER)));
        assert!(limits.is_some() || self.offers < Offers::RemoteMemory, "it has no remote memory");
        limits.inspect(|limits| assert!(limits.piece >= 8 && limits.depth >= 1))
    }

    fn has_atomics(&mut self, width: usize) -> bool {
        let has_atomics = self.remote_limits().is_some() && self.memory(0).has_atomics(width);
        assert!(has_atomics || self.offers < Offers::Atomics, "it has no atomics of {width} bytes");
        has_atomics
    }

    fn register(&mut self, rank: usize, span: Span, usage: Usage) -> Registration {
        // SAFETY: every test deregisters its memory before it lets go of it.
        unsafe { self.memory(rank).register(span, usage) }.expect("ordinary memory can be registered")
    }

    /// Registers the owner's `span`, and gives `work` the key of each of `users`.
    fn with_keys(
        &mut self,
        span: Span,
        usage: Usage,
        users: &[usize],
        work: impl FnOnce(&mut Self, &[RemoteKey]),
    ) {
        let (registration, mut key) = (self.register(OWNER, span, usage), vec![1, 2, 3]);
        self.memory(OWNER).write_key(registration, &mut key);
        assert!(key.starts_with(&[1, 2, 3]) && key.len() <= 3 + 1024);
        let keys: Vec<_> =
            users.iter().map(|&user| self.memory(user).import(peer(OWNER), &key[3..]).unwrap()).collect();
        work(self, &keys);
        users.iter().zip(keys).for_each(|(&user, key)| self.memory(user).release(key));
        self.memory(OWNER).deregister(registration);
    }

    /// Starts each rank's operations as fast as there is room, and waits until each has completed once.
    fn perform(&mut self, operations: impl IntoIterator<Item = (usize, Action, Access)>) {
        let mut pending = Vec::new();
        for (number, (rank, action, access)) in operations.into_iter().enumerate() {
            let access = Access { token: (number as u64) << 56 | number as u64, ..access };
            self.poll_until(|job| {
                // SAFETY: the callers keep both ends' bytes until this function returns.
                let started = unsafe {
                    match action {
                        Action::Get => job.memory(rank).get(&access),
                        Action::Put => job.memory(rank).put(&access),
                        Action::Update(atomic) => job.memory(rank).atomic(&access, atomic),
                    }
                };
                let started = started.unwrap();
                assert_ne!(started, Started::Refused, "{action:?} of {} bytes", access.local.len);
                pending.extend((started == Started::Pending).then_some((rank, access.token, true)));
                started != Started::NoRoom
            });
        }
        self.poll_until(|job| {
            job.ends.iter().map(|end| end.inbox.completions.len()).sum::<usize>() >= pending.len()
        });
        let mut completed = Vec::new();
        for (rank, end) in self.ends.iter_mut().enumerate() {
            completed
                .extend(end.inbox.completions.drain(..).map(|(token, succeeded)| (rank, token, succeeded)));
        }
        completed.sort();
        pending.sort();
        assert_eq!(completed, pending);
    }

    /// Has rank 0 copy all but the first and last three bytes of the owner's `remote`, in pieces of `piece`.
    fn copy(&mut self, action: Action, remote: Span, local: Span, piece: usize, registers: bool) {
        let usages = [Usage::Source, Usage::Destination];
        let [theirs, ours] = if matches!(action, Action::Get) { usages } else { [usages[1], usages[0]] };
        self.with_keys(remote, theirs, &[0], |job, keys| {
            let (registration, end) = (registers.then(|| job.register(0, local, ours)), remote.len - 3);
            job.perform((3..end).step_by(piece).map(|offset| {
                let (address, local) =
                    (remote.start as u64 + offset as u64, part(local, offset, piece.min(end - offset)));
                (
                    0,
                    action,
                    Access { peer: peer(OWNER), key: keys[0], address, local, registration, token: 0 },
                )
            }));
            registration.inspect(|&registration| job.memory(0).deregister(registration));
        });
    }
}

pub fn gets_and_puts_move_their_bytes_and_no_others(job: &mut Job) {
    let Some(limits) = job.remote_limits() else { return };
    for (len, piece) in [(1, 1), (1000, 7), (5000, 4096), (300_000, 70_000), (2 << 20, usize::MAX)] {
        for (action, registers) in
            [(Action::Get, true), (Action::Put, true), (Action::Get, false), (Action::Put, false)]
        {
            let (len, piece) = (len.min(200 * limits.piece) + 6, piece.min(limits.piece));
            let (mut remote, mut local) = (pattern(len, 1), pattern(len, 2));
            let (mut expected_remote, mut expected_local) = (remote.clone(), local.clone());
            match action {
                Action::Get => expected_local[3..len - 3].copy_from_slice(&remote[3..len - 3]),
                _ => expected_remote[3..len - 3].copy_from_slice(&local[3..len - 3]),
            }
            job.copy(action, span(&mut remote), span(&mut local), piece, registers);
            assert!(remote == expected_remote && local == expected_local, "{action:?} of {len} bytes");
        }
    }
}

/// The kernel gives each mapping the address of the last, so a cache of registrations could take it for that.
pub fn memory_that_is_mapped_anew_is_not_stale(job: &mut Job) {
    const LEN: usize = 128 << 10;
    let Some(limits) = job.remote_limits() else { return };
    for salt in 0..3 {
        let mapping = SharedMemory::new("test", LEN).unwrap().map(0, LEN).unwrap();
        // SAFETY: the mapping is that long, and nothing else uses it.
        let remote = unsafe { std::slice::from_raw_parts_mut(mapping.start().as_ptr(), LEN) };
        remote.copy_from_slice(&pattern(LEN, salt));
        let mut local = vec![0; LEN];
        job.copy(Action::Get, span(remote), span(&mut local), limits.piece, true);
        assert!(local[3..LEN - 3] == pattern(LEN, salt)[3..LEN - 3]);
    }
}

fn update(key: RemoteKey, word: Span, old: Span) -> Access {
    Access { peer: peer(OWNER), key, address: word.start as u64, local: old, registration: None, token: 0 }
}

pub fn atomics_give_the_old_value(job: &mut Job) {
    for width in [4, 8].into_iter().filter(|&width| job.has_atomics(width)).collect::<Vec<_>>() {
        let ones = u64::MAX >> (64 - 8 * width);
        let steps = [
            (Atomic::Swap(ones - 1), ones - 1),
            (Atomic::Add(7), 5),
            (Atomic::Or(0x30), 0x35),
            (Atomic::And(0x1f), 0x15),
            (Atomic::Xor(ones), ones - 0x15),
            (Atomic::CompareSwap { expected: 0x15, new: 1 }, ones - 0x15),
            (Atomic::CompareSwap { expected: ones - 0x15, new: 2 }, 2),
        ];
        let mut words = [0_u64; 3];
        let window = span(&mut words);
        job.with_keys(window, Usage::Window, &[0], |job, keys| {
            let mut before = 0;
            for (atomic, after) in steps {
                let mut old = [0_u64];
                let access = update(keys[0], part(window, 8, width), part(span(&mut old), 0, width));
                job.perform([(0, Action::Update(atomic), access)]);
                assert_eq!(old, [std::mem::replace(&mut before, after)], "{atomic:?} of {width} bytes");
            }
        });
        assert_eq!(words, [0, 2, 0]);
    }
}

pub fn atomics_from_all_ranks_lose_no_update(job: &mut Job) {
    const COUNT: usize = 150;
    if !job.has_atomics(8) {
        return;
    }
    let (mut word, mut olds) = ([0_u64], [0_u64; COUNT]);
    let (window, results) = (span(&mut word), span(&mut olds));
    job.with_keys(window, Usage::Window, &[0, 1, 2], |job, keys| {
        job.perform((0..COUNT).map(|number| {
            let access = update(keys[number % 3], window, part(results, 8 * number, 8));
            (number % 3, Action::Update(Atomic::Add(1)), access)
        }));
    });
    olds.sort();
    assert_eq!((word, olds), ([COUNT as u64], std::array::from_fn(|number| number as u64)));
}
