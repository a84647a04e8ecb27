//! Choices in words, for the log and for `tutti info`.

use std::fmt::Write;

use tutti_params::Registry;

use super::choice::{Choice, Kind, Variant, choose};
use super::cost::Model;
use super::layout::{Rules, Shape};
use super::settings::Tuning;
use super::{Costs, Level, Location};

/// The classes of length that a table covers: up to 1 GiB.
const LAST_CLASS: usize = 30;

fn bytes(class: usize) -> String {
    format!("{} {}", 1 << (class % 10), ["B", "KiB", "MiB", "GiB", "TiB"][class / 10])
}

fn team(shape: &Shape) -> String {
    let place = match shape.level {
        Level::Cache => "in one cache group",
        Level::Numa => "in one NUMA node",
        Level::Node => "on one node",
        Level::Network => "on several nodes",
    };
    format!("{} ranks {place}", shape.size)
}

/// One choice, for the log.
pub(super) fn describe(shape: &Shape, kind: Kind, variant: Variant, class: usize, choice: Choice) -> String {
    let data = match variant {
        _ if kind == Kind::Barrier => String::new(),
        Variant::Uneven => " of uneven blocks".into(),
        Variant::Ordered => format!(" of up to {} in the order of the ranks", bytes(class)),
        Variant::Plain => format!(" of up to {}", bytes(class)),
    };
    format!("{}{data} among {}: {choice:#}", kind.name(), team(shape))
}

fn table(text: &mut String, title: &str, model: Model<'_>) {
    if model.shape.size == 1 {
        return;
    }
    let _ = writeln!(text, "{title}{}", team(model.shape));
    for kind in Kind::WITH_CHOICE {
        let last = if kind == Kind::Barrier { 0 } else { LAST_CLASS };
        let choices: Vec<_> =
            (0..=last).map(|class| (class, choose(model, kind, class).to_string())).collect();
        let runs: Vec<_> = choices.chunk_by(|one, next| one.1 == next.1).collect();
        for (index, run) in runs.iter().enumerate() {
            let (class, choice) = &run[run.len() - 1];
            let (name, lengths) = match (index, *class == last) {
                (0, true) => (kind.name(), String::new()),
                (_, true) => ("", "longer".into()),
                _ => (if index == 0 { kind.name() } else { "" }, format!("up to {}", bytes(*class))),
            };
            let _ = writeln!(text, "  {name:<16}{lengths:<16}{choice}");
        }
        if matches!(kind, Kind::Gather | Kind::Scatter | Kind::Alltoall) {
            let choice = choose(Model { variant: Variant::Uneven, ..model }, kind, 0);
            let _ = writeln!(text, "  {:<32}{choice}", format!("{}v", kind.name()));
        }
    }
    text.push('\n');
    if let Some(parts) = &model.shape.parts {
        table(text, "The leaders of those: ", Model { shape: &parts.leaders, ..model });
        if parts.lanes > 1 {
            table(
                text,
                &format!("Each of their {} lanes: ", parts.lanes),
                Model { shape: &parts.lane, ..model },
            );
        }
    }
}

/// The algorithms that ranks at these `locations` choose with these settings, in each team of the first rank's.
pub fn explain(registry: &Registry, costs: &Costs, locations: &[Location]) -> String {
    let (tuning, mut text) = (Tuning::read(registry), String::new());
    let rules = Rules { flat_limit: tuning.flat_limit, node_aware: tuning.node_aware, shares: true };
    let model = |shape| Model { shape, variant: Variant::Plain, costs, tuning: &tuning };
    let whole = Shape::of(locations, rules, 1.0);
    let on_node: Vec<_> = locations.iter().copied().filter(|other| other.node == locations[0].node).collect();
    let node = Shape::of(&on_node, rules, 1.0);
    table(&mut text, "All ", model(&whole));
    let mut within =
        whole.parts.as_ref().map(|parts| if whole.level == Level::Network { &node } else { &parts.within });
    while let Some(shape) = within {
        table(&mut text, "Each group of ", model(shape));
        within = shape.parts.as_ref().map(|parts| &parts.within);
    }
    match text.trim_end() {
        "" => "One rank has nothing to choose.\n".into(),
        text => format!("{text}\n"),
    }
}
