//! `tutti info`: the components and settings, with their values and where those came from.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use lexopt::prelude::*;
use tutti_params::{Registry, Source, report};

use crate::{Subcommand, VERSION, print, tree};

pub const INFO: Subcommand = Subcommand {
    name: "info",
    summary: "List the components and settings, with each value and its source",
    arguments: "[OPTION]...",
    options: Some(&[
        ("--parsable", "one fact to a line, with colons between the fields"),
        ("--json", "one JSON object"),
        ("--markdown", "the reference page, with the defaults"),
        ("--collectives SHAPE", "the algorithms chosen on NODESxRANKS, or on NODESxNUMAxCACHESxRANKS"),
        ("--mca NAME VALUE", "show a setting as it would be with this option of mpirun"),
    ]),
    run,
};

fn run(arguments: Vec<OsString>) -> Result<ExitCode> {
    let registry = Registry::from_environment()?;
    let mut render: Option<fn(&Registry) -> String> = None;
    let mut shape = None;
    let mut parser = lexopt::Parser::from_args(arguments);
    while let Some(argument) = parser.next()? {
        match argument {
            Long("parsable" | "parseable") => render = Some(report::parsable),
            Long("json") => render = Some(report::json),
            Long("markdown") => render = Some(report::markdown),
            Long("collectives") => shape = Some(parser.value()?.string()?),
            Long("mca") => {
                registry.set(&parser.value()?.string()?, &parser.value()?.string()?, Source::CommandLine)?
            }
            // `ompi_info` needs this to show everything.
            Long("all") | Short('a') => {}
            _ => return Err(argument.unexpected().into()),
        }
    }
    registry.register(&tutti_runtime::settings())?;
    registry.register(tutti_launch::SETTINGS)?;
    registry.take_warnings().iter().for_each(|warning| eprintln!("tutti: {warning}"));
    if let Some(shape) = shape {
        anyhow::ensure!(render.is_none(), "--collectives has no other format than text");
        let text = tutti_runtime::explain_collectives(&registry, &shape);
        return print(&text.map_err(|error| anyhow::anyhow!("{}", error.cause()))?);
    }
    print(&match render {
        Some(render) => render(&registry),
        None => format!("Tutti {VERSION}, in {}\n\n{}", tree::root()?.display(), report::text(&registry)),
    })
}
