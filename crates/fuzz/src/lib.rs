//! Seeded fuzzing of parsers. Each gets random bytes and mutations of valid input, and must not panic, allocate out of
//! proportion, or overflow the stack of one of Tutti's threads.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `TUTTI_FUZZ_ROUNDS` | how many inputs each parser gets; 4,000 by default |
//! | `TUTTI_FUZZ_SEED` | what decides them; 1 by default |

mod memory;
mod mutate;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::{env, thread};

use mutate::Mutator;

/// The stack of the threads that Tutti starts.
const STACK: usize = 2 << 20;
/// What a parser may allocate for each byte of its input, beyond its fixed allowance.
const BYTES_PER_BYTE: usize = 256;
/// Accepted inputs are mutated further if they are no longer than this, until there are this many.
const LONGEST_KEPT: usize = 2048;
const MOST_KEPT: usize = 400;

/// Valid inputs of one parser, and its limits.
#[must_use]
pub struct Fuzzer {
    samples: Vec<Vec<u8>>,
    allowance: usize,
}

fn variable(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

impl Fuzzer {
    /// Starts from `samples`, which the parser must accept.
    pub fn new(samples: impl IntoIterator<Item: AsRef<[u8]>>) -> Self {
        Self {
            samples: samples.into_iter().map(|sample| sample.as_ref().to_vec()).collect(),
            allowance: 2 << 20,
        }
    }

    /// Lets the parser hold this many bytes, in place of 2 MiB, however short its input is.
    pub fn allow_memory(self, allowance: usize) -> Self {
        Self { allowance, ..self }
    }

    /// As [`Fuzzer::run`], for a parser of text.
    pub fn run_on_text(self, accepts: impl Fn(&str) -> bool + Sync) {
        self.run(|bytes| accepts(&String::from_utf8_lossy(bytes)));
    }

    /// Panics if a parser misbehaves. `accepts` runs it, and says whether it took the input as valid.
    pub fn run(self, accepts: impl Fn(&[u8]) -> bool + Sync) {
        // A stack overflow is reported with the thread's name, which is the test's.
        let builder =
            thread::Builder::new().stack_size(STACK).name(thread::current().name().unwrap_or("fuzz").into());
        let ended = thread::scope(|scope| {
            builder.spawn_scoped(scope, || self.search(&accepts)).expect("a thread").join()
        });
        ended.unwrap_or_else(|panic| resume_unwind(panic));
    }

    fn search(mut self, accepts: &dyn Fn(&[u8]) -> bool) {
        let (seed, rounds) = (variable("TUTTI_FUZZ_SEED", 1), variable("TUTTI_FUZZ_ROUNDS", 4000));
        let allowance = self.allowance;
        let attempt = |input: &[u8]| {
            let (result, peak) = memory::peak_of(|| catch_unwind(AssertUnwindSafe(|| accepts(input))));
            let fault = match result {
                Ok(is_valid) if peak <= allowance + BYTES_PER_BYTE * input.len() => return is_valid,
                Ok(_) => format!("allocated {peak} bytes"),
                Err(_) => "panicked".into(),
            };
            let shown = input[..input.len().min(600)].escape_ascii();
            panic!(
                "with TUTTI_FUZZ_SEED={seed}, the parser {fault} for these {} bytes: b\"{shown}\"",
                input.len()
            );
        };
        for sample in &self.samples {
            assert!(attempt(sample), "the parser refuses the sample b\"{}\"", sample.escape_ascii());
        }
        let (mut mutator, mut accepted) = (Mutator::new(seed), 0);
        for _ in 0..rounds {
            let input = mutator.next_input(&self.samples);
            if attempt(&input) {
                accepted += 1;
                if input.len() <= LONGEST_KEPT
                    && self.samples.len() < MOST_KEPT
                    && !self.samples.contains(&input)
                {
                    self.samples.push(input);
                }
            }
        }
        assert!(
            0 < accepted && accepted < rounds,
            "{accepted} of {rounds} inputs were accepted, so little was tested"
        );
    }
}

#[cfg(test)]
mod tests {
    use super::Fuzzer;

    fn length(input: &[u8]) -> Option<usize> {
        input.first_chunk().map(|bytes| u32::from_le_bytes(*bytes) as usize)
    }

    #[test]
    #[should_panic(expected = "the parser panicked")]
    fn a_length_that_is_trusted_is_found() {
        Fuzzer::new([b"\x02\0\0\0ab"])
            .run(|input| length(input).is_some_and(|len| input[4..][..len].is_ascii()));
    }

    #[test]
    #[should_panic(expected = "the parser allocated")]
    fn so_is_an_allocation_of_that_length() {
        let parse = |len| std::hint::black_box(Vec::<u8>::with_capacity(len)).is_empty();
        Fuzzer::new([b"\x02\0\0\0ab"]).run(|input| length(input).is_some_and(parse));
    }
}
