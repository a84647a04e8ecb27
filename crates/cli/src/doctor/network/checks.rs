//! Checking the bytes: of messages, of one-sided operations, and after a fork.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use tutti_diagnosis::words::{count, size};
use tutti_mpi::Window;
use tutti_mpi::op::Sum;
use tutti_transport::probe::in_child;

use super::{Item, Job};

const TAG: u32 = 2;
/// The engine switches at powers of two, which are checked up to this one.
const LONGEST_POWER: usize = 4 << 20;
/// A transport's limit beyond this is taken to mean that there is none.
const LONGEST_SWITCH: usize = 64 << 20;
/// The longest message takes about this share of a second on the worst link, so all take several seconds.
const SECONDS_FOR_LONGEST: f64 = 0.2;
/// The bytes of a window, and of a message that is under way during a fork.
const LONGEST_ACCESS: usize = 1 << 20;
/// The bytes that are sent start at one of this many places in the pattern, so that few are aligned.
const STARTS: usize = 251;
/// What lies after the end of a message, and in its place before it comes.
const BLANK: u8 = 0xA5;
const ADDITIONS: u64 = 10;

struct Checker<'a> {
    job: &'a Job,
    /// The same on every rank.
    pattern: Vec<u8>,
    /// Makes each transfer's bytes differ from the last one's.
    turn: usize,
    /// The first thing that this rank has found wrong in this check.
    fault: Option<String>,
}

impl Checker<'_> {
    /// What `rank` sends in this turn.
    fn bytes(&self, rank: usize, len: usize) -> &[u8] {
        &self.pattern[(rank * 17 + self.turn) % STARTS..][..len]
    }

    fn note(&mut self, is_right: bool, what: impl FnOnce() -> String) {
        if !is_right && self.fault.is_none() {
            self.fault = Some(format!("At {}, {}.", self.job.name(self.job.world.rank()), what()));
        }
    }

    /// Compares what has come with the bytes of `rank`.
    fn compare(&mut self, got: &[u8], rank: usize, what: &str, peer: usize) {
        let (expected, job) = (self.bytes(rank, got.len()), self.job);
        let wrong = (got != expected)
            .then(|| got.iter().zip(expected).take_while(|(got, expected)| got == expected).count());
        self.note(wrong.is_none(), || {
            format!(
                "{what} of {} bytes from {} is wrong from byte {}",
                got.len(),
                job.name(peer),
                wrong.unwrap_or(0)
            )
        });
    }

    /// Passes a message round a ring, with its receive posted before it comes, and another with that posted after.
    fn pass(&mut self, (next, previous): (usize, usize), len: usize, inbox: &mut [u8]) -> Result<()> {
        let (world, inbox) = (self.job.world, &mut inbox[..=len]);
        for is_expected in [true, false] {
            self.turn += 1;
            inbox.fill(BLANK);
            let (out, room) = (self.bytes(world.rank(), len), &mut *inbox);
            world.scope(|start| {
                if is_expected {
                    start.recv(room, previous, TAG)?;
                    world.sendrecv::<u8, u8>(&[], previous, &mut [], next, TAG + 1)?;
                    world.send(out, next, TAG)
                } else {
                    start.send(out, next, TAG)?;
                    world.probe::<u8>(previous, TAG)?;
                    world.recv(room, previous, TAG).map(drop)
                }
            })?;
            self.compare(&inbox[..len], previous, "a message", previous);
            self.note(inbox[len] == BLANK, || format!("a message of {len} bytes has overrun its end"));
        }
        Ok(())
    }

    /// Puts `len` bytes in the next rank's window, and gets them back.
    fn access(
        &mut self,
        (next, previous): (usize, usize),
        len: usize,
        window: &mut Window<u8>,
    ) -> Result<()> {
        self.turn += 1;
        let (world, mut back) = (self.job.world, vec![BLANK; len]);
        window.lock_all(|epoch| {
            epoch.put(self.bytes(world.rank(), len), next, 0)?;
            epoch.flush()?;
            epoch.get(&mut back, next, 0)
        })?;
        self.compare(&back, world.rank(), "a get", next);
        world.barrier()?;
        window.local(|own| self.compare(&own[..len], previous, "a put", previous))?;
        Ok(world.barrier()?)
    }

    /// Has each rank add to a counter of its own and of the next rank's at once, and swap a word of the next rank's.
    fn update(&mut self, (next, previous): (usize, usize)) -> Result<()> {
        let (job, me) = (self.job, self.job.world.rank());
        let mut window = Window::<u64>::new(job.world, 2)?;
        let swapped = window.lock_all(|epoch| {
            (0..ADDITIONS).try_for_each(|_| {
                [next, me].iter().try_for_each(|&rank| epoch.fetch_and_op(1, Sum, rank, 0).map(drop))
            })?;
            Ok([
                epoch.compare_and_swap(0, 1 + me as u64, next, 1)?,
                epoch.compare_and_swap(0, u64::MAX, next, 1)?,
            ])
        })?;
        job.world.barrier()?;
        let is_right = window.local(|own| own == [2 * ADDITIONS, 1 + previous as u64])?;
        self.note(is_right, || format!("atomic operations from {} have been lost", job.name(previous)));
        self.note(swapped == [0, 1 + me as u64], || {
            format!("a swap at {} gave a wrong value", job.name(next))
        });
        Ok(())
    }

    /// Forks while a message is under way. Then the card must see what the parent writes to the same buffers.
    fn fork(
        &mut self,
        ring @ (next, previous): (usize, usize),
        len: usize,
        window: &mut Window<u8>,
    ) -> Result<()> {
        let (world, mut out, mut inbox) = (self.job.world, vec![BLANK; len], vec![BLANK; len]);
        for _ in 0..2 {
            self.access(ring, len, window)?;
            out.copy_from_slice(self.bytes(world.rank(), len));
            let sees_all = world.scope(|start| {
                start.send(&out[..], next, TAG)?;
                world.probe::<u8>(previous, TAG)?;
                let sees_all = window.local(|own| {
                    let sum = |bytes: &[u8]| {
                        bytes.iter().step_by(1 << 10).fold(0, |sum: u8, byte| sum.rotate_left(1) ^ byte)
                    };
                    let look = || [&out[..], &inbox, own, &self.pattern].map(sum).to_vec();
                    in_child(Duration::from_secs(5), "fork", look).is_ok_and(|seen| seen == look())
                })?;
                world.recv(&mut inbox, previous, TAG).map(|_| sees_all)
            })?;
            self.note(sees_all, || {
                "a forked child could not be made, or lacked some of its parent's memory".into()
            });
            self.compare(&inbox, previous, "a message", previous);
            world.barrier()?;
        }
        Ok(())
    }

    /// Runs `check` on each ring, and adds `item` to the findings with what any rank has found wrong.
    fn check(
        &mut self,
        step: &'static str,
        item: Item,
        fix: &str,
        mut check: impl FnMut(&mut Self, (usize, usize)) -> Result<()>,
    ) -> Result<()> {
        let job = self.job;
        for ring in job.rings() {
            job.watchdog.set_step(step, &[job.name(ring.0), job.name(ring.1)]);
            check(self, ring)?;
        }
        job.watchdog.set_step(step, &[]);
        let faults: Vec<_> = job.share(&self.fault.take())?.into_iter().flatten().collect();
        let value = format!("wrong at {}", count(faults.len() as u64, "rank"));
        job.watchdog.add([match &faults[..faults.len().min(4)] {
            [] => item,
            first => Item::new(item.topic, value, first.join(" ")).error(fix),
        }]);
        Ok(())
    }
}

/// Bytes with no short period.
fn pattern(len: usize) -> Vec<u8> {
    const PERIOD: u32 = 65_521;
    let period: Vec<_> =
        (0..PERIOD).map(|index| (index.wrapping_mul(index).wrapping_mul(0x9E37_79B1) >> 24) as u8).collect();
    period.repeat(len.div_ceil(period.len()))
}

/// Runs every check, at lengths around `switches`. No link is known to carry less than `bandwidth`.
pub fn run(job: &Job, switches: &BTreeSet<usize>, bandwidth: f64) -> Result<()> {
    const FIX: &str =
        "do not trust this network; to find the cause, try `--mca btl tcp,sm,self`, and other hosts";
    let affordable = ((bandwidth * SECONDS_FOR_LONGEST) as usize / job.most_on_a_host()).max(1 << 10);
    let switches = Vec::from_iter(switches.range(1..=LONGEST_SWITCH).copied());
    let points = (0..=LONGEST_POWER.ilog2()).map(|power| 1 << power).chain(switches.iter().copied());
    let lengths: BTreeSet<_> =
        points.filter(|&len| len <= affordable).flat_map(|len| len - 1..=len + 1).collect();
    let longest = lengths.last().copied().unwrap_or(0);
    let mut checker = Checker { job, pattern: pattern(longest + STARTS), turn: 0, fault: None };

    let checked: Vec<_> = switches.iter().filter(|&&len| len < longest).map(usize::to_string).collect();
    let why = format!(
        "That is around each power of two and each switch of protocol ({}), with receives posted early and late.",
        checked.join(", ")
    );
    let mut item =
        Item::new("data", format!("right at {} lengths, up to {}", lengths.len(), size(longest as u64)), why);
    if checked.len() < switches.len() {
        item = item.warning(
            "there was no time for the longer switches; run it with fewer ranks, or on better links",
        );
    }
    let mut inbox = vec![BLANK; longest + 1];
    checker.check("checking messages", item, FIX, |checker, ring| {
        lengths.iter().try_for_each(|&len| checker.pass(ring, len, &mut inbox))
    })?;

    let longest = longest.min(LONGEST_ACCESS);
    let mut window = Window::<u8>::new(job.world, longest)?;
    let why =
        format!("Puts and gets of up to {}, fetch-and-add, and compare-and-swap.", size(longest as u64));
    checker.check(
        "checking one-sided operations",
        Item::new("one-sided", "right", why),
        FIX,
        |checker, ring| {
            let mut lengths =
                [1, 8, 1000, 20_000, 300_000].into_iter().filter(|&len| len < longest).chain([longest]);
            lengths.try_for_each(|len| checker.access(ring, len, &mut window))?;
            checker.update(ring)
        },
    )?;

    let why =
        "A child sees a window and a message that is under way, and the parent's later transfers are right.";
    let fix = "run programs that fork with `--mca btl_ucx_rma never --mca btl_ofi_rma never`";
    checker.check("checking fork", Item::new("fork", "safe", why), fix, |checker, ring| {
        checker.fork(ring, longest, &mut window)
    })
}
