//! Timing collectives in SimGrid's SMPI, with the program in `smpi.cpp`. Its results are kept in the cache.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};
use tutti_workbench::{Run, cache};

use crate::events::Time;
use crate::shape::{COSTS, EAGER_LIMIT, Shape};

const SOURCE: &str = include_str!("smpi.cpp");
/// The seconds that one run may take.
const LIMIT: u64 = 900;

fn digest(text: &str) -> String {
    Sha256::digest(text)[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// The program, built.
pub struct Smpi(PathBuf);

impl Smpi {
    pub fn build() -> Result<Self> {
        const ADVICE: &str = "SMPI comes with Debian's libsimgrid-dev, and needs g++ and pkgconf";
        let version = Run::new("pkgconf").words("--modversion simgrid").output().context(ADVICE)?;
        let folder = cache::once(&format!("smpi/{}-{}", version.trim(), digest(SOURCE)), |folder| {
            fs::create_dir_all(folder)?;
            fs::write(folder.join("smpi.cpp"), SOURCE)?;
            let compiler =
                Run::new("g++").words("-std=c++17 -O1 -fno-builtin -rdynamic smpi.cpp -lsimgrid -o smpi");
            compiler.current_dir(folder).limit(LIMIT).output().map(drop).context(ADVICE)
        });
        folder.map(Self)
    }

    /// Times a collective at each of `lengths`, with the algorithm or selector of SMPI's that has this name.
    pub fn times(
        &self,
        shape: Shape,
        collective: &str,
        algorithm: &str,
        lengths: &[usize],
    ) -> Result<Vec<Time>> {
        let option = if matches!(algorithm, "ompi" | "mpich") { "coll-selector" } else { collective };
        let call = if collective == "scan" { format!("scan-{algorithm}") } else { collective.into() };
        let links =
            COSTS.links.map(|link| format!("{} {} {}", link.latency, link.overhead, link.per_byte)).join(" ");
        let words = format!(
            "--cfg=smpi/{option}:{algorithm} {} {EAGER_LIMIT} {links} {} {} {call} {}",
            shape.to_string().replace('x', " "),
            COSTS.copy,
            COSTS.combine,
            lengths.iter().map(usize::to_string).collect::<Vec<_>>().join(" ")
        );
        let parse = |text: &str| {
            let times: Vec<Time> = text.lines().map(|line| line.parse().ok()).collect::<Option<_>>()?;
            (times.len() == lengths.len()).then_some(times)
        };
        let kept = self.0.join(digest(&words));
        if let Some(times) = fs::read_to_string(&kept).ok().and_then(|text| parse(&text)) {
            return Ok(times);
        }
        let run = Run::new(self.0.join("smpi")).arg("--log=root.thres:error").words(&words);
        let output = run.limit(LIMIT).output()?;
        fs::write(kept, &output)?;
        parse(&output).with_context(|| format!("SMPI failed in {call} by {algorithm} on {shape}: {output}"))
    }
}
