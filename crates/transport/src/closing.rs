//! The handshake by which a rank leaves a peer on a fabric.
//!
//! A send that has completed may still be lost when its process exits. So the rank that leaves sends
//! [`Close`](Signal::Close) behind its frames, and waits for [`Ack`](Signal::Ack). The peer may be about to exit too,
//! and so waits to hear by [`Fin`](Signal::Fin) that its answer has arrived. Nothing can confirm the last signal, so
//! that wait is brief. This is the logic alone: the transport carries the signals.

use std::time::{Duration, Instant};

use crate::Urgency;

/// How long to wait for a peer that has left itself, and so may have exited.
const GRACE: Duration = Duration::from_millis(100);

/// A step of the handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// The sender may exit. It must be heard only after every frame that was sent before it.
    Close,
    /// A `Close` has been heard.
    Ack,
    /// An `Ack` has been heard.
    Fin,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Open,
    /// This rank is leaving, and has yet to say so.
    Due,
    /// It said so at this time.
    Said(Instant),
    Closed,
}

/// How far the handshake with one peer has got.
#[derive(Debug, Default)]
pub struct Closing {
    state: State,
    /// How many times this rank has said `Close` and heard no `Ack` yet.
    unacknowledged: u32,
    /// When the peer said `Close`, if no frame that matters has gone either way since.
    peer_left: Option<Instant>,
    awaits_fin: bool,
}

impl Closing {
    /// Starts to leave.
    pub fn begin(&mut self) {
        if self.state == State::Open {
            self.state = State::Due;
        }
    }

    /// Notes a frame, sent or received. Unless it is expendable, the two ranks have business again.
    #[inline]
    pub fn note_frame(&mut self, urgency: Urgency) {
        if (self.state != State::Open || self.peer_left.is_some()) && urgency != Urgency::Expendable {
            self.reopen();
        }
    }

    #[cold]
    fn reopen(&mut self) {
        self.peer_left = None;
        self.state = if matches!(self.state, State::Due | State::Said(_)) { State::Due } else { State::Open };
    }

    /// Whether to send `Close` now. A peer that has left needs none.
    pub fn take_due(&mut self) -> bool {
        let is_needed = self.state == State::Due && self.peer_left.is_none();
        if is_needed {
            (self.state, self.unacknowledged) = (State::Said(Instant::now()), self.unacknowledged + 1);
        } else if self.state == State::Due {
            self.state = State::Closed;
        }
        is_needed
    }

    /// Takes a signal from the peer, and gives the one to answer with.
    pub fn hear(&mut self, signal: Signal) -> Option<Signal> {
        match signal {
            Signal::Close => {
                (self.peer_left, self.awaits_fin) = (Some(Instant::now()), true);
                Some(Signal::Ack)
            }
            Signal::Ack => {
                self.unacknowledged = self.unacknowledged.saturating_sub(1);
                Some(Signal::Fin)
            }
            Signal::Fin => {
                self.awaits_fin = false;
                None
            }
        }
    }

    /// Whether the peer has said that it may exit, so that nothing that fails on the way to it is a loss.
    pub fn has_peer_left(&self) -> bool {
        self.peer_left.is_some()
    }

    /// Whether either rank is leaving or has left. Then the peer may be silent, and signals to it may fail.
    pub fn has_begun(&self) -> bool {
        self.state != State::Open || self.has_peer_left()
    }

    /// Whether this rank may exit. `is_flushed` says whether all that it has sent to the peer has completed. A peer
    /// that does not answer is given up after `limit`.
    pub fn is_over(&mut self, is_flushed: bool, limit: Duration) -> bool {
        let has_peer_gone = self.peer_left.is_some_and(|since| since.elapsed() > GRACE);
        let is_settled = self.unacknowledged == 0 && !self.awaits_fin && is_flushed;
        match self.state {
            State::Open => true,
            State::Due => false,
            State::Said(since) => {
                if is_settled || has_peer_gone || since.elapsed() > limit {
                    self.state = State::Closed;
                }
                self.state == State::Closed
            }
            State::Closed => is_settled || has_peer_gone || self.peer_left.is_none(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Signal::{Ack, Close, Fin};
    use super::*;

    const LONG: Duration = Duration::from_secs(3600);

    fn leaving() -> Closing {
        let mut closing = Closing::default();
        closing.begin();
        assert!(closing.take_due() && !closing.take_due());
        closing
    }

    #[test]
    fn a_send_that_has_completed_is_not_enough() {
        let mut closing = leaving();
        assert!(!closing.is_over(true, LONG));
        assert_eq!(closing.hear(Ack), Some(Fin));
        assert!(!closing.is_over(false, LONG) && closing.is_over(true, LONG));
    }

    #[test]
    fn the_second_to_leave_waits_only_until_its_answer_has_arrived() {
        let mut closing = Closing::default();
        assert_eq!(closing.hear(Close), Some(Ack));
        closing.begin();
        assert!(!closing.take_due());
        closing.peer_left = Some(Instant::now() + LONG);
        assert!(!closing.is_over(true, LONG));
        assert_eq!(closing.hear(Fin), None);
        assert!(closing.is_over(true, LONG));
    }

    #[test]
    fn a_silent_peer_is_given_up() {
        let (mut unheard, mut crossed) = (leaving(), leaving());
        crossed.hear(Close);
        std::thread::sleep(GRACE + GRACE / 10);
        assert!(!unheard.is_over(true, LONG) && unheard.is_over(false, GRACE));
        assert!(crossed.is_over(false, LONG));
    }

    #[test]
    fn a_frame_that_matters_needs_another_close() {
        let mut closing = leaving();
        closing.note_frame(Urgency::Expendable);
        assert!(!closing.take_due());
        closing.note_frame(Urgency::Never);
        assert!(closing.take_due());
        closing.hear(Ack);
        assert!(!closing.is_over(true, LONG));
        closing.hear(Ack);
        assert!(closing.is_over(true, LONG) && closing.has_begun());
        closing.note_frame(Urgency::Never);
        assert!(!closing.has_begun());
    }
}
