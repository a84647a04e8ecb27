//! `cargo xtask bench model`: Tutti's collectives on a modelled cluster, beside those of Open MPI and MPICH in SMPI.
//!
//! The engine's own algorithms run, through the hooks of `tutti_engine::sim::model`. `cluster` has what things cost.

mod cases;
mod check;
mod cluster;
mod events;
mod memory;
mod nic;
mod ranks;
mod report;
mod shape;
mod smpi;

use std::fs;

use anyhow::{Context, Result, ensure};
use cases::{COLLECTIVES, ITEM};
use lexopt::prelude::*;
use ranks::Job;
use report::Sweep;
use shape::Shape;
use smpi::Smpi;

const HELP: &str = "cargo xtask bench model [OPTION]...
Times the collectives on modelled clusters, and prints Markdown, which it also leaves in target/bench. With no options
it first checks the model against SimGrid's SMPI. SMPI's first run takes about two minutes, and is kept in the cache.
--shape SHAPE     only this cluster (repeatable), as NODESxSOCKETSxCACHESxCORES. Up to 128 ranks it has baselines
--case CASE       only this collective (repeatable), such as allreduce, or at one length, such as allreduce:4096
--mca NAME VALUE  a setting of the collectives, or mpi_verbose
--check           only check the model";

const SHAPES: [Shape; 4] =
    [Shape([1, 2, 8, 8]), Shape([8, 2, 2, 4]), Shape([7, 2, 2, 4]), Shape([64, 2, 8, 8])];
const CHECKED: Shape = Shape([4, 2, 2, 4]);
/// SMPI's time grows faster than the square of the ranks.
const MOST_IN_SMPI: usize = 128;

#[derive(Default)]
struct Options {
    shapes: Vec<Shape>,
    cases: Vec<(&'static str, Option<usize>)>,
    settings: Vec<(String, String)>,
    only_checks: bool,
}

fn parse_case(text: &str) -> Result<(&'static str, Option<usize>)> {
    let (name, len) = text.split_once(':').map_or((text, None), |(name, len)| (name, Some(len)));
    let known = COLLECTIVES.into_iter().find(|known| known.eq_ignore_ascii_case(name.trim()));
    let name = known
        .with_context(|| format!("there is no collective {name:?}; there are {}", COLLECTIVES.join(", ")))?;
    let parse = |len: &str| {
        let bytes =
            len.trim().parse::<u32>().ok().map(|len| len as usize).filter(|len| len.is_multiple_of(ITEM));
        bytes.with_context(|| format!("the length {len:?} is no multiple of {ITEM} bytes below 4 GiB"))
    };
    Ok((name, len.map(parse).transpose()?))
}

impl Options {
    fn parse() -> Result<Option<Self>> {
        let (mut options, mut arguments) = (Self::default(), lexopt::Parser::from_env());
        while let Some(argument) = arguments.next()? {
            match argument {
                Long("shape") => options.shapes.push(arguments.value()?.string()?.parse()?),
                Long("case") => options.cases.push(parse_case(&arguments.value()?.string()?)?),
                Long("mca") => {
                    options.settings.push((arguments.value()?.string()?, arguments.value()?.string()?))
                }
                Long("check") => options.only_checks = true,
                Long("help") | Short('h') => return Ok(None),
                Value(word) if word == "help" => return Ok(None),
                _ => return Err(argument.unexpected().into()),
            }
        }
        let is_plain = options.cases.is_empty() && options.settings.is_empty();
        ensure!(is_plain || !options.only_checks, "--check has its own cases and settings");
        Ok(Some(options))
    }

    fn sweeps(&self, shape: Shape) -> Result<Vec<Sweep>> {
        let smpi = (shape.ranks() <= MOST_IN_SMPI).then(Smpi::build).transpose()?;
        let mut job = Job::new(shape, &self.settings)?;
        let sweep = |(collective, len): (&'static str, Option<usize>)| {
            let lengths = len.map_or_else(|| cases::lengths(collective, shape.ranks()), |len| vec![len]);
            let baselines = |smpi: &Smpi| {
                let times = |selector| smpi.times(shape, collective, selector, &lengths);
                anyhow::Ok([times("ompi")?, times("mpich")?])
            };
            let baselines = smpi.as_ref().map(baselines).transpose()?;
            let tutti = lengths.iter().map(|&len| cases::time(&mut job, collective, len)).collect();
            Ok(Sweep { collective, lengths, tutti, baselines })
        };
        let all = COLLECTIVES.map(|collective| (collective, None));
        if self.cases.is_empty() { &all[..] } else { &self.cases }.iter().copied().map(sweep).collect()
    }
}

fn main() -> Result<()> {
    let Some(options) = Options::parse()? else {
        println!("{HELP}");
        return Ok(());
    };
    let (folder, mut tables) = (tutti_workbench::target_folder().join("bench"), String::new());
    fs::create_dir_all(&folder)?;
    let mut show = |table: String| {
        println!("{table}");
        tables += &(table + "\n");
        fs::write(folder.join("model.md"), &tables)
    };
    let shapes =
        |usual: &[Shape]| if options.shapes.is_empty() { usual.to_vec() } else { options.shapes.clone() };
    if options.only_checks || std::env::args_os().len() == 1 {
        for shape in shapes(&[CHECKED]) {
            ensure!(shape.ranks() <= MOST_IN_SMPI, "SMPI is too slow for more than {MOST_IN_SMPI} ranks");
            let comparisons = check::compare(&Smpi::build()?, shape, |it| cases::lengths(it, shape.ranks()))?;
            show(report::check(shape, &comparisons))?;
            let agrees = comparisons.iter().all(check::Comparison::agrees);
            ensure!(agrees, "the model and SMPI are more than a factor of {} apart", check::TOLERANCE);
        }
    }
    for shape in shapes(&SHAPES).into_iter().filter(|_| !options.only_checks) {
        show(report::cases(shape, &options.sweeps(shape)?))?;
    }
    Ok(())
}
