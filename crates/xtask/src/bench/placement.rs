//! How far apart the two cores must be while a benchmark is timed. `bench/placement.h` does the waiting.

use std::str::FromStr;

/// The least and the most nanoseconds that a cache line may take from one core to the other.
#[derive(Clone, Copy)]
pub struct HandOff(u32, u32);

impl HandOff {
    /// The environment variable that tells a benchmark so.
    pub fn variable(self) -> (&'static str, String) {
        ("HAND_OFF_NS", format!("{} {}", self.0, self.1))
    }
}

impl FromStr for HandOff {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<HandOff, Self::Err> {
        let ends = text.split_once("..").and_then(|(least, most)| least.parse().ok().zip(most.parse().ok()));
        let range = ends.filter(|(least, most)| least < most).map(|(least, most)| HandOff(least, most));
        range.ok_or("a hand-off is a rising range of nanoseconds, such as 45..100")
    }
}

#[cfg(test)]
mod tests {
    use super::HandOff;

    #[test]
    fn only_a_rising_range_is_a_hand_off() {
        assert_eq!("45..100".parse().map(HandOff::variable), Ok(("HAND_OFF_NS", "45 100".into())));
        for wrong in ["45", "100..45", "a..b", ".."] {
            assert!(wrong.parse::<HandOff>().is_err(), "{wrong}");
        }
    }
}
