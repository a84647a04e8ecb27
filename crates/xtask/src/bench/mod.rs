//! `cargo xtask bench`: Tutti beside the other MPIs, run in turn.

mod encryption;
mod fabrics;
mod gpu;
mod imb;
mod placement;
mod plot;
mod solvers;
mod stack;
mod stored;
mod suites;
mod table;
mod wide;

use std::fs;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use lexopt::prelude::*;
use tutti_workbench::{Abi, Peer, Run, Tree, isolate_network, target_folder};

use crate::Task;
use crate::applications::{HPCC, LAMMPS};
use crate::cargo::{cargo, show};
use crate::install::{Build, install_for_tests};
use placement::HandOff;
use stack::Stack;
use suites::{Measure, SUITES, Suite};
use table::Column;

pub const TASK: Task = Task {
    name: "bench",
    help: "[SUITE]... [OPTION]...
Measures Tutti and its peers, and prints Markdown, which it also leaves in target/bench. The suites are wide, shm, rma,
shmem, crowded, threads, tcp, encryption, ofi-tcp, ofi-rxm, ofi-shm, ucx, fabric, launch, instructions, rust, floor, overlap,
memory, flat, file, applications and diagnosis. Others run only if named: cold, untuned, solvers, gpu, and sweep and imb, which also leave plots.
`cargo xtask bench model` times collectives on modelled clusters, and has its own options: see `bench model help`.
--case CASE     only this case (repeatable): latency:8, or latency for all of its sizes. A suite that is named
                also takes new sizes, such as latency:777, and ranges, such as fresh:1024..65536.
                For wide, cold and untuned it is a regular expression, such as ^pair/coll/i?allreduce:8$ or /cold
--rounds N      how often the stacks take turns; 5 by default, 3 in wide and solvers, and the second-best round counts
--hand-off A..B time wide, shm, rma, tcp, floor, overlap and sweep only while a cache line passes between the two cores in
                A to B ns. For a virtual machine whose host moves its cores
--peers NAMES   none, or some of openmpi4,openmpi5,mpich4,mpich5,intel; by default, all that can be had
--save FILE     append every figure to this file
--against FILE  compare with the figures saved there; no peer runs unless --peers names it
--peers-only    do not time Tutti, so as to save the peers' figures
--abi NAME      measure this ABI (repeatable); mpich by default, and all three in instructions
--profile NAME  release by default
--tree DIR      measure this installed tree, and build nothing
--mpirun WORDS  more options for Tutti's mpirun",
    run,
};

/// Of a longer table of the wide benchmark, only the summary is printed.
const MOST_PRINTED_ROWS: usize = 250;

#[derive(Default)]
struct Options {
    suites: Vec<&'static Suite>,
    cases: Vec<String>,
    rounds: Option<NonZeroUsize>,
    hand_off: Option<HandOff>,
    peers: Option<Vec<Peer>>,
    save: Option<PathBuf>,
    against: Option<PathBuf>,
    peers_only: bool,
    abis: Vec<Abi>,
    profile: Option<String>,
    tree: Option<Tree>,
    mpirun_options: String,
}

impl Options {
    fn parse(arguments: &mut lexopt::Parser) -> Result<Options> {
        let mut options = Options::default();
        while let Some(argument) = arguments.next()? {
            match argument {
                Value(name) if name == "model" => bail!("the suite model runs alone, and comes first"),
                Value(name) => {
                    let suite = SUITES.iter().find(|suite| name == suite.name);
                    options
                        .suites
                        .push(suite.with_context(|| format!("there is no suite {name:?}; see --help"))?);
                }
                Long("case") => options.cases.push(arguments.value()?.string()?),
                Long("rounds") => options.rounds = Some(arguments.value()?.parse()?),
                Long("hand-off") => options.hand_off = Some(arguments.value()?.parse()?),
                Long("peers") => options.peers = Some(parse_peers(&arguments.value()?.string()?)?),
                Long("save") => options.save = Some(arguments.value()?.into()),
                Long("against") => options.against = Some(arguments.value()?.into()),
                Long("peers-only") => options.peers_only = true,
                Long("abi") => options.abis.push(arguments.value()?.parse()?),
                Long("profile") => options.profile = Some(arguments.value()?.string()?),
                Long("tree") => options.tree = Some(Tree::at(std::path::absolute(arguments.value()?)?)),
                Long("mpirun") => options.mpirun_options = arguments.value()?.string()?,
                _ => return Err(argument.unexpected().into()),
            }
        }
        Ok(options)
    }

    /// Each suite to run, with its cases.
    fn plan(&self) -> Vec<(&'static Suite, Vec<String>)> {
        let usual = SUITES.iter().filter(|suite| suite.is_usual && self.suites.is_empty());
        let planned = usual.chain(self.suites.iter().copied()).map(|suite| (suite, self.cases_of(suite)));
        planned.filter(|(_, cases)| !cases.is_empty()).collect()
    }

    fn cases_of(&self, suite: &Suite) -> Vec<String> {
        if suite.is_wide() && !self.cases.is_empty() {
            return if self.suites.is_empty() { Vec::new() } else { self.cases.clone() };
        }
        let own: Vec<_> = suite.cases.iter().flat_map(|case| suites::expand(case)).collect();
        let meant_by = |wanted: &String| {
            let is_meant = |case: &&String| *case == wanted || case.split(':').next() == Some(wanted);
            let known: Vec<_> = own.iter().filter(is_meant).cloned().collect();
            if known.is_empty() && !self.suites.is_empty() { suites::expand(wanted) } else { known }
        };
        if self.cases.is_empty() { own.clone() } else { self.cases.iter().flat_map(meant_by).collect() }
    }

    fn abis_of(&self, suite: &Suite) -> &[Abi] {
        match suite.measure {
            _ if !self.abis.is_empty() => &self.abis,
            Measure::Instructions => &Abi::ALL,
            Measure::Application | Measure::Solver => &[Abi::OpenMpi],
            _ => &[Abi::Mpich],
        }
    }

    /// Fetches the peers that the plan needs. One that cannot be had is left out, unless the user named it.
    fn fetch_peers(&self, plan: &[(&Suite, Vec<String>)]) -> Result<Vec<Peer>> {
        let mut peers = Vec::new();
        for &peer in self.peers.as_deref().unwrap_or(if self.against.is_some() { &[] } else { &Peer::ALL }) {
            if plan.iter().any(|(suite, _)| suite.peers.contains(&peer)) {
                match peer.bin("mpicc") {
                    Ok(_) => peers.push(peer),
                    Err(error) if self.peers.is_some() => return Err(error),
                    Err(error) => println!("{} is left out: {error:#}\n", peer.name()),
                }
            }
        }
        Ok(peers)
    }
}

fn parse_peers(names: &str) -> Result<Vec<Peer>> {
    let named = |name| {
        Peer::ALL
            .into_iter()
            .find(|peer| peer.name() == name)
            .with_context(|| format!("there is no peer {name:?}"))
    };
    names.split(',').filter(|&name| name != "none").map(named).collect()
}

fn run(arguments: &mut lexopt::Parser) -> Result<()> {
    let mut words = arguments.raw_args()?;
    if words.next_if(|word| word == "model").is_some() {
        return show(
            cargo("run").args(["--quiet", "--profile=model", "--package=tutti-mpi-model", "--"]).args(words),
        );
    }
    let options = Options::parse(arguments)?;
    ensure!(!options.peers_only || options.save.is_some(), "--peers-only needs --save");
    let plan = options.plan();
    ensure!(!plan.is_empty(), "no suite has that case; name a suite to run a new one");
    let peers = options.fetch_peers(&plan)?;
    let tree = match &options.tree {
        Some(tree) => tree.clone(),
        None => {
            let mut build = Build::new(options.profile.as_deref().unwrap_or("release"));
            plan.iter().flat_map(|(suite, _)| options.abis_of(suite)).for_each(|&abi| build.choose_abi(abi));
            install_for_tests(&build)?
        }
    };
    if plan.iter().any(|(suite, _)| suite.measure == Measure::Application) {
        // While there is still a network. What cannot be installed fails when it is run.
        [HPCC, LAMMPS]
            .iter()
            .filter_map(|it| it.origin.install().err())
            .for_each(|error| eprintln!("{error:#}"));
    }
    for (_, cases) in plan.iter().filter(|(suite, _)| suite.measure == Measure::Solver) {
        cases.iter().try_for_each(|case| solvers::install(case).map(drop))?;
    }
    if plan.iter().any(|(suite, _)| suite.measure == Measure::Gpu) {
        gpu::driver()?;
    }
    if plan.iter().any(|(suite, _)| suite.measure == Measure::Encrypted) {
        encryption::build()?;
    }
    if plan.iter().any(|(suite, _)| suite.measure == Measure::Imb) {
        Peer::Intel.prefix()?;
    }
    // What cannot be had fails when it is run.
    let fetched = plan.iter().map(|(suite, cases)| fabrics::fetch(suite, cases));
    fetched.filter_map(Result::err).for_each(|error| eprintln!("{error:#}"));
    if plan.iter().any(|(suite, _)| suite.has_twin) {
        show(cargo("fetch").arg("--quiet"))?;
    }
    if let Err(error) = isolate_network() {
        eprintln!("Running in the machine's own network: {error:#}");
    }

    let mut failed = Vec::new();
    for (suite, cases) in plan {
        let ours = options.abis_of(suite).iter().map(|&abi| Stack::Tutti {
            tree: &tree,
            abi,
            options: &options.mpirun_options,
        });
        let twin = suite.has_twin.then(|| Stack::Rust {
            tree: &tree,
            profile: options.profile.as_deref().unwrap_or("release"),
            options: &options.mpirun_options,
        });
        let mut stacks: Vec<_> = ours.chain(twin).collect();
        let cases = match suite.measure {
            Measure::Wide(cold) => {
                stacks[0].build(suite)?;
                wide::choose(&Run::new(stacks[0].program(suite)).arg("--list").output()?, cold, &cases)?
            }
            _ => cases,
        };
        stacks.retain(|_| !options.peers_only);
        let stored = options.against.as_ref().map(|path| stored::load(path, suite.name)).transpose()?;
        let theirs = peers.iter().filter(|peer| suite.peers.contains(peer)).map(|&peer| Stack::Peer(peer));
        let theirs = theirs.chain((suite.measure == Measure::Provider).then_some(Stack::Pingpong(&tree)));
        let rounds = options.rounds.map_or(suite.rounds(), NonZeroUsize::get);
        let hand_off = options.hand_off.filter(|_| suite.can_await_placement());
        stacks.extend(theirs);
        let mut columns = take_turns(suite, &cases, &stacks, rounds, hand_off);
        let is_complete = |column: &Column| {
            column.rounds.get(rounds - 1).is_some_and(|last| !suite.is_wide() || last.len() == cases.len())
        };
        if !columns.iter().all(|column| column.is_peer || is_complete(column)) {
            failed.push(suite.name);
        }
        if let Some(path) = &options.save {
            stored::save(path, suite.name, &columns)?;
        }
        if options.peers_only {
            continue;
        }
        columns.extend(stored.into_iter().flatten());
        let (mut table, path) = (table::render(suite, &cases, &columns), format!("bench/{}.md", suite.name));
        if suite.measure == Measure::Encrypted {
            table = encryption::render(suite, &cases, &columns[0]);
        }
        if suite.measure == Measure::Gpu {
            table += &gpu::compare(suite, &cases, &columns[0])?;
        }
        if suite.measure == Measure::Solver {
            let start_up: Vec<_> = cases.iter().map(|case| format!("{case}{}", solvers::START_UP)).collect();
            table += &format!("\n{}", table::render(suite, &start_up, &columns));
        }
        if suite.is_wide() && cases.len() > MOST_PRINTED_ROWS {
            let [heading, _, summary @ ..] = &table.split("\n\n").collect::<Vec<_>>()[..] else { continue };
            println!("{heading}\n\n{}\nEvery case is in target/{path}.\n", summary.concat());
        } else {
            println!("{table}");
        }
        fs::write(target_folder().join(path), table)?;
        for (name, picture) in plot::against_size(suite, &cases, &columns) {
            fs::write(target_folder().join(format!("bench/{}-{name}.svg", suite.name)), picture)?;
        }
    }
    ensure!(failed.is_empty(), "Tutti failed in {}", failed.join(", "));
    Ok(())
}

/// The host's speed drifts, so every stack runs in every round. One that fails takes no further part, and
/// neither does a case that had no figure.
fn take_turns(
    suite: &Suite,
    cases: &[String],
    stacks: &[Stack],
    rounds: usize,
    hand_off: Option<HandOff>,
) -> Vec<Column> {
    let column = |stack: &Stack| Column {
        name: stack.name(),
        is_peer: matches!(stack, Stack::Peer(_) | Stack::Pingpong(_)),
        rounds: Vec::new(),
    };
    let mut columns: Vec<_> = stacks.iter().map(column).collect();
    for round in 0..rounds {
        for (stack, column) in
            stacks.iter().zip(&mut columns).filter(|(_, column)| column.rounds.len() == round)
        {
            let built = if round == 0 { stack.build(suite) } else { Ok(()) };
            let mut cases = cases.to_vec();
            if suite.is_wide() {
                wide::shuffle(&mut cases, round);
            }
            cases.retain(|case| column.rounds.last().is_none_or(|last| last.contains_key(case)));
            match built.and_then(|()| stack.measure(suite, &cases, hand_off)) {
                Ok(figures) => column.rounds.push(figures),
                Err(error) => eprintln!("{} failed in {}: {error:#}", column.name, suite.name),
            }
        }
    }
    columns
}
