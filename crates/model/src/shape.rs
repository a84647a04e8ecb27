//! The shape of a modelled cluster, whose ranks lie in blocks, one on each core.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, ensure};
use tutti_engine::coll::{Costs, Location};

/// The costs of every modelled cluster.
pub const COSTS: Costs = Costs::CLUSTER;
/// No longer message is sent before its receive is posted.
pub const EAGER_LIMIT: usize = 16 << 10;

/// How many nodes there are, sockets in a node, cache groups in a socket, and cores in a cache group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape(pub [usize; 4]);

impl Shape {
    pub fn nodes(self) -> usize {
        self.0[0]
    }

    pub fn ranks(self) -> usize {
        self.0.iter().product()
    }

    pub fn locations(self) -> Vec<Location> {
        let [_, sockets, caches, cores] = self.0;
        let locate = |rank: usize| Location {
            node: (rank / (sockets * caches * cores)) as u32,
            numa: (rank / (caches * cores) % sockets) as u32,
            cache: (rank / cores % caches) as u32,
        };
        (0..self.ranks()).map(locate).collect()
    }

    /// In words.
    pub fn title(self) -> String {
        let plural = if self.nodes() == 1 { "" } else { "s" };
        format!("{} node{plural} of {} ranks", self.nodes(), self.ranks() / self.nodes())
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.map(|count| count.to_string()).join("x"))
    }
}

impl FromStr for Shape {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        const MOST_RANKS: usize = 16_384;
        let counts: Option<Vec<usize>> = text.split(['x', 'X']).map(|it| it.trim().parse().ok()).collect();
        let counts: [usize; 4] = counts
            .and_then(|counts| counts.try_into().ok())
            .context("a shape is NODESxSOCKETSxCACHESxCORES, such as 64x2x8x8")?;
        let ranks = counts.iter().fold(1_usize, |ranks, &count| ranks.saturating_mul(count));
        ensure!((2..=MOST_RANKS).contains(&ranks), "a shape has 2 to {MOST_RANKS} ranks, not {ranks}");
        Ok(Self(counts))
    }
}
