//! The check of the model: algorithms that both Tutti and SMPI have, each timed in its own simulator.

use anyhow::Result;

use crate::cases;
use crate::events::Time;
use crate::ranks::Job;
use crate::shape::Shape;
use crate::smpi::Smpi;

/// How far the two may be apart, as a factor.
pub const TOLERANCE: f64 = 1.25;

/// A collective, and the names of one algorithm in Tutti and in SMPI. Others that share a name send in different orders.
const ALGORITHMS: [(&str, &str, &str); 9] = [
    ("barrier", "dissemination", "ompi_bruck"),
    ("bcast", "binomial", "binomial_tree"),
    ("bcast", "flat", "flattree"),
    ("allreduce", "doubling", "rdb"),
    ("allreduce", "halving", "rab_rdb"),
    ("gather", "binomial", "ompi_binomial"),
    ("allgather", "ring", "NTSLR"),
    ("allgather", "bruck", "bruck"),
    ("alltoall", "pairwise", "ring"),
];

pub struct Comparison {
    pub collective: &'static str,
    pub algorithm: &'static str,
    /// Each length, with the model's time over SMPI's.
    pub ratios: Vec<(usize, Time)>,
}

impl Comparison {
    pub fn agrees(&self) -> bool {
        self.ratios.iter().all(|(_, ratio)| (1.0 / TOLERANCE..=TOLERANCE).contains(ratio))
    }
}

pub fn compare(smpi: &Smpi, shape: Shape, lengths: impl Fn(&str) -> Vec<usize>) -> Result<Vec<Comparison>> {
    let compare = |(collective, algorithm, theirs)| {
        let settings = [
            (format!("coll_{collective}_algorithm"), String::from(algorithm)),
            ("coll_max_radix".into(), "2".into()),
            ("coll_node_aware".into(), "false".into()),
        ];
        let mut job = Job::new(shape, &settings)?;
        let lengths = lengths(collective);
        let times = smpi.times(shape, collective, theirs, &lengths)?;
        let ratio = |(len, time)| (len, cases::time(&mut job, collective, len) / time);
        let ratios = lengths.into_iter().zip(times).map(ratio).collect();
        Ok(Comparison { collective, algorithm, ratios })
    };
    ALGORITHMS.into_iter().map(compare).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_model_agrees_with_smpi() {
        let smpi = match Smpi::build() {
            Ok(smpi) => smpi,
            Err(why) => return tutti_workbench::report_skip("smpi", &format!("{why:#}")).unwrap(),
        };
        let lengths =
            |collective: &str| if collective == "barrier" { vec![0] } else { vec![8, 4096, 1 << 17] };
        for it in compare(&smpi, Shape([2, 2, 2, 2]), lengths).unwrap() {
            assert!(it.agrees(), "{} by {}: {:?}", it.collective, it.algorithm, it.ratios);
        }
    }
}
