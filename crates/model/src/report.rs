//! The tables of figures, in Markdown.

use crate::check::Comparison;
use crate::events::Time;
use crate::shape::Shape;

/// As in the other benchmarks, no case counts for more than this in a mean.
const RATIO_CAP: f64 = 3.0;
/// A ratio from here up is a tie, since two simulators made its two times.
const TIE: f64 = 0.99;
/// The mean ratio that each shape is to reach.
const GOAL: f64 = 1.5;

/// One collective on one shape.
pub struct Sweep {
    pub collective: &'static str,
    pub lengths: Vec<usize>,
    pub tutti: Vec<Time>,
    /// Open MPI's and MPICH's, unless the shape is too large for SMPI.
    pub baselines: Option<[Vec<Time>; 2]>,
}

impl Sweep {
    /// The better baseline's time over Tutti's, at each length.
    fn ratios(&self) -> impl Iterator<Item = (f64, usize)> {
        let ratio = |[first, second]: &[Vec<Time>; 2], at: usize| first[at].min(second[at]) / self.tutti[at];
        self.lengths
            .iter()
            .enumerate()
            .filter_map(move |(at, &len)| Some((ratio(self.baselines.as_ref()?, at), len)))
    }

    fn mean(&self) -> Option<f64> {
        geometric_mean(self.ratios().map(|(ratio, _)| ratio.min(RATIO_CAP)))
    }
}

fn geometric_mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let logarithms: Vec<_> = values.map(f64::ln).collect();
    (!logarithms.is_empty()).then(|| (logarithms.iter().sum::<f64>() / logarithms.len() as f64).exp())
}

fn micros(time: Time) -> String {
    format!("{:.*}", [1e5, 1e4].iter().filter(|&&bound| time < bound).count(), time / 1e3)
}

pub fn cases(shape: Shape, sweeps: &[Sweep]) -> String {
    let mut text = format!("### `model`: {} (`{shape}`), modelled µs\n\n| Case | Tutti |", shape.title());
    let has_baselines = sweeps.iter().any(|sweep| sweep.baselines.is_some());
    text += if has_baselines {
        " Open MPI 4.1 | MPICH 3.3 | Better baseline ÷ Tutti |\n|---|--:|--:|--:|--:|\n"
    } else {
        "\n|---|--:|\n"
    };
    for sweep in sweeps {
        let mut ratios = sweep.ratios();
        for (at, len) in sweep.lengths.iter().enumerate() {
            text += &format!("| `{}:{len}` | {} |", sweep.collective, micros(sweep.tutti[at]));
            text.extend(sweep.baselines.iter().flatten().map(|times| format!(" {} |", micros(times[at]))));
            text.extend(ratios.next().map(|(ratio, _)| format!(" {ratio:.2}× |")));
            text += "\n";
        }
    }
    text + &summary(sweeps).unwrap_or_default()
}

fn summary(sweeps: &[Sweep]) -> Option<String> {
    let mut text =
        String::from("\n| Collective | Geometric mean | Lengths behind | Weakest |\n|---|--:|--:|--:|\n");
    for sweep in sweeps {
        let (ratio, len) = sweep.ratios().min_by(|one, other| one.0.total_cmp(&other.0))?;
        let (mean, behind) = (sweep.mean()?, sweep.ratios().filter(|(ratio, _)| *ratio < TIE).count());
        let (name, count) = (sweep.collective, sweep.lengths.len());
        text += &format!("| `{name}` | {mean:.2}× | {behind} of {count} | {ratio:.2}× at {len} |\n");
    }
    let mean = geometric_mean(sweeps.iter().filter_map(Sweep::mean))?;
    Some(
        text + &format!(
            "\nGeometric mean {mean:.2}×, counting no case above {RATIO_CAP}×. The goal is {GOAL}×.\n"
        ),
    )
}

pub fn check(shape: Shape, comparisons: &[Comparison]) -> String {
    let mut text = format!("### `model`: the model's time ÷ SMPI's, on {} (`{shape}`)\n\n", shape.title());
    text += "| Algorithm | Geometric mean | Least | Most |\n|---|--:|--:|--:|\n";
    for Comparison { collective, algorithm, ratios } in comparisons {
        let order = |one: &&(usize, Time), other: &&(usize, Time)| one.1.total_cmp(&other.1);
        let extremes = [ratios.iter().min_by(order), ratios.iter().max_by(order)];
        text += &format!("| `{collective}` by `{algorithm}` |");
        text.extend(geometric_mean(ratios.iter().map(|it| it.1)).map(|mean| format!(" {mean:.2} |")));
        text.extend(extremes.iter().flatten().map(|(len, ratio)| format!(" {ratio:.2} at {len} |")));
        text += "\n";
    }
    text
}
