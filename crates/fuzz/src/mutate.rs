//! Making new inputs from old ones.

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

const LONGEST: usize = 64 << 10;

/// Lengths and counts at the edges of their types: little-endian, in LEB128, and in decimal.
const NUMBERS: &[&[u8]] = &[
    b"\0\0\0\0",
    b"\x01\0\0\0",
    b"\xff\xff\xff\xff",
    b"\xff\xff\xff\x7f",
    b"\0\0\0\x80",
    b"\0\0\0\x01",
    b"\0\0\0\0\0\0\0\0",
    b"\xff\xff\xff\xff\xff\xff\xff\xff",
    b"\xff\xff\xff\xff\xff\xff\xff\x7f",
    b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
    b"\xfe\xff\xff\xff\xff\xff\xff\xff\x7f",
    b"\x80\x80\x80\x80\x10",
    b"0",
    b"-1",
    b"65535",
    b"16777216",
    b"2147483647",
    b"4294967295",
    b"4294967296",
    b"9223372036854775807",
    b"18446744073709551615",
];

/// Characters of several bytes, which split badly or change their length with their case.
const CHARACTERS: &[&str] = &["é", "İ", "\u{a0}", "\u{feff}", "“", "\u{2028}", "𝄞", "\r\n"];
const PUNCTUATION: &[u8] = b"\0\t\n \"#%'()*+,-./:;=@[\\]^";

pub struct Mutator(TestRng);

impl Mutator {
    pub fn new(seed: u64) -> Self {
        Self(TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4)))
    }

    fn below(&mut self, bound: usize) -> usize {
        self.0.next_u64() as usize % bound
    }

    fn choose<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        &choices[self.below(choices.len())]
    }

    fn noise(&mut self, longest: usize) -> Vec<u8> {
        let mut bytes = vec![0; self.below(longest + 1)];
        self.0.fill_bytes(&mut bytes);
        bytes
    }

    /// A short stretch of `bytes`, which may be empty.
    fn stretch(&mut self, bytes: &[u8]) -> std::ops::Range<usize> {
        let (start, longest) = (self.below(bytes.len() + 1), 2 << self.below(5));
        start..bytes.len().min(start + self.below(longest))
    }

    pub fn next_input(&mut self, samples: &[Vec<u8>]) -> Vec<u8> {
        if self.below(10) == 0 {
            return self.noise(200);
        }
        let mut input = self.choose(samples).clone();
        for _ in 0..=self.below(3) {
            self.mutate(&mut input, samples);
            input.truncate(LONGEST);
        }
        input
    }

    fn mutate(&mut self, input: &mut Vec<u8>, samples: &[Vec<u8>]) {
        let mut range = self.stretch(input);
        let new = match self.below(40) {
            0..6 => input.get(range.start).map(|byte| byte ^ 1 << self.below(8)).into_iter().collect(),
            6..12 => vec![self.below(16) as u8],
            12..19 => self.choose(NUMBERS).to_vec(),
            19..23 => vec![*self.choose(PUNCTUATION)],
            23..25 => self.choose(CHARACTERS).as_bytes().to_vec(),
            25..27 => self.noise(4),
            27..32 => {
                let other = self.choose(samples);
                other[self.stretch(other)].to_vec()
            }
            32..35 => return drop(input.drain(range)),
            35..37 => return input.truncate(range.start),
            // Many copies of a stretch make long lists and deep nesting.
            kind => {
                let copies = input[range.clone()].repeat(if kind == 39 { 1 << self.below(15) } else { 2 });
                return drop(input.splice(range, copies));
            }
        };
        range.end = match self.below(4) {
            0 => range.start,
            1 => range.end,
            _ => input.len().min(range.start + new.len()),
        };
        input.splice(range, new);
    }
}
