//! The latency and the bandwidth between two ranks. Each is the best of several tries, since noise only slows.

use std::time::Instant;

use anyhow::Result;
use tutti_mpi::Comm;

const TAG: u32 = 1;
/// The seconds for which round trips are tried, and the fewest of them.
const LATENCY_TRIES: (f64, u32) = (0.02, 5);
/// How many messages are in flight at once.
const WINDOW: usize = 4;
const SHORTEST: usize = 4 << 10;
const LONGEST: usize = 4 << 20;
/// The messages grow until a window of them takes twenty times the latency, but within these seconds.
const LONG_ENOUGH: (f64, f64) = (0.01, 0.3);
/// How often the longest are tried, unless they have taken this many seconds.
const BANDWIDTH_TRIES: (u32, f64) = (3, 0.5);

/// The seconds that a short message takes. One rank `leads`, and both get the answer.
pub fn latency(world: &Comm, partner: usize, leads: bool) -> Result<f64> {
    let (started, mut best) = (Instant::now(), f64::INFINITY);
    // A message is 0 for another turn, or else the result.
    for turn in 0.. {
        if !leads {
            let (word, _) = world.recv_one::<f64>(partner, TAG)?;
            if word > 0.0 {
                return Ok(word);
            }
            world.send(&[word], partner, TAG)?;
        } else if turn < LATENCY_TRIES.1 || started.elapsed().as_secs_f64() < LATENCY_TRIES.0 {
            let sent = Instant::now();
            world.send(&[0_f64], partner, TAG)?;
            world.recv_one::<f64>(partner, TAG)?;
            best = best.min(sent.elapsed().as_secs_f64() / 2.0).max(f64::MIN_POSITIVE);
        } else {
            break;
        }
    }
    Ok(world.send(&[best], partner, TAG).map(|()| best)?)
}

/// The bytes a second that this rank can send to a partner who calls [`absorb`].
pub fn bandwidth(world: &Comm, partner: usize, latency: f64) -> Result<f64> {
    let (started, message) = (Instant::now(), vec![1_u8; LONGEST]);
    let long_enough = (20.0 * latency).clamp(LONG_ENOUGH.0, LONG_ENOUGH.1);
    let (mut len, mut tries, mut best) = (SHORTEST, 0, 0_f64);
    while tries == 0 || (tries < BANDWIDTH_TRIES.0 && started.elapsed().as_secs_f64() < BANDWIDTH_TRIES.1) {
        world.send(&[len], partner, TAG)?;
        let sent = Instant::now();
        world.scope(|start| {
            (0..WINDOW).try_for_each(|_| start.send(&message[..len], partner, TAG).map(drop))
        })?;
        world.recv_one::<u8>(partner, TAG)?;
        let took = sent.elapsed().as_secs_f64();
        best = best.max((WINDOW * len) as f64 / took);
        if took < long_enough && len < LONGEST {
            // A link that is throttled lets a short burst through at full speed.
            (len, tries, best) = (LONGEST.min(4 * len), 0, 0.0);
        } else {
            tries += 1;
        }
    }
    Ok(world.send(&[0_usize], partner, TAG).map(|()| best)?)
}

/// Receives what [`bandwidth`] sends.
pub fn absorb(world: &Comm, partner: usize) -> Result<()> {
    let mut room = vec![1_u8; WINDOW * LONGEST];
    while let (len @ 1.., _) = world.recv_one::<usize>(partner, TAG)? {
        let mut rooms = room.chunks_mut(len).take(WINDOW);
        world.scope(|start| rooms.try_for_each(|room| start.recv(room, partner, TAG).map(drop)))?;
        world.send(&[0_u8], partner, TAG)?;
    }
    Ok(())
}
