//! One direction of a NIC, whose bandwidth the messages that are crossing it share equally.

use crate::events::{Queue, Time};

#[derive(Default)]
pub struct Port {
    /// Each message, by the value of `served` at which it is through.
    crossing: Queue<u32>,
    /// How much of the port's time each message has had since the start, had it been there all along.
    served: Time,
    updated: Time,
    /// The time of the one event for it that counts.
    pub due: Option<Time>,
}

impl Port {
    /// Starts a message that would take `alone` if it had the port to itself.
    pub fn start(&mut self, now: Time, alone: Time, message: u32) {
        if self.crossing.len() > 0 {
            self.served += (now - self.updated) / self.crossing.len() as f64;
        }
        self.updated = now;
        self.crossing.push(self.served + alone, message);
    }

    /// When the next message is through, unless another starts first.
    pub fn next_end(&self) -> Option<Time> {
        let sharers = self.crossing.len() as f64;
        (sharers > 0.0).then(|| self.updated + (self.crossing.first() - self.served).max(0.0) * sharers)
    }

    /// Takes the message that is through `now`, if one is.
    pub fn end(&mut self, now: Time) -> Option<u32> {
        self.next_end().filter(|&end| end <= now)?;
        let (served, message) = self.crossing.pop()?;
        (self.served, self.updated) = (served, now);
        Some(message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_slow_each_other_only_while_they_overlap() {
        let mut port = Port::default();
        port.start(0.0, 100.0, 1);
        port.start(40.0, 20.0, 2);
        assert_eq!((port.next_end(), port.end(79.0), port.end(80.0)), (Some(80.0), None, Some(2)));
        assert_eq!((port.next_end(), port.end(120.0), port.next_end()), (Some(120.0), Some(1), None));
    }
}
