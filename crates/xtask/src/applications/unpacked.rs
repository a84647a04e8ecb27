//! Debian's larger applications, which are unpacked into the cache and not installed.

use std::env::consts::ARCH;
use std::fs;
use std::path::PathBuf;

use anyhow::Context;
use tutti_workbench::{Abi, Run};

use super::{Application, Job, Origin, input, says};

impl Job {
    fn libraries(&self) -> PathBuf {
        self.prefix.join(format!("lib/{ARCH}-linux-gnu"))
    }

    /// Whether a file that the program wrote has each of these runs of words.
    fn wrote(&self, name: &str, wanted: &[&str]) -> bool {
        let text = fs::read_to_string(self.folder.join(name)).unwrap_or_default();
        wanted.iter().all(|words| super::has_words(&text, words))
    }

    /// Adds one of the package's programs to a run.
    fn program(&self, run: Run, name: &str) -> Run {
        run.env("LD_LIBRARY_PATH", self.libraries()).arg(self.prefix.join("bin").join(name))
    }
}

pub const ELK: Application = Application {
    name: "elk",
    abi: Abi::OpenMpi,
    origin: Origin::Unpacked(&["elk-lapw"]),
    command: |run, job| {
        fs::copy(input("elk.in"), job.folder.join("elk.in"))?;
        fs::copy(job.prefix.join("share/elk-lapw/species/Al.in"), job.folder.join("Al.in"))?;
        Ok(job.program(run, "elk-lapw"))
    },
    is_right: |_, job| {
        job.wrote("TOTENERGY.OUT", &["-241.989267"]) && job.wrote("INFO.OUT", &["number of processes : 2"])
    },
};

pub const GROMACS: Application = Application {
    name: "gromacs",
    abi: Abi::OpenMpi,
    origin: Origin::Unpacked(&["gromacs"]),
    command: |run, job| {
        let data = job.prefix.join("share/gromacs/top");
        let prepare = job.program(Run::new("env"), "gmx").env("GMXLIB", &data).words("-quiet grompp -f");
        let prepare = prepare.arg(input("water.mdp")).arg("-p").arg(input("water.top"));
        prepare.arg("-c").arg(data.join("spc216.gro")).current_dir(&job.folder).output()?;
        Ok(job.program(run, "gmx_mpi").words("-quiet mdrun -dd 2 1 1"))
    },
    // The potential energy after the last step, in single precision.
    is_right: |_, job| job.wrote("md.log", &["Using 2 MPI processes", " -9.820"]),
};

/// It uses the C++ bindings. One rank sends a wave to the other, which writes a line at each of 200 steps.
pub const MUSIC: Application = Application {
    name: "music",
    abi: Abi::OpenMpi,
    origin: Origin::Unpacked(&["music-bin", "libmusic1v5"]),
    command: |run, job| {
        let mut folders = fs::read_dir(job.libraries())?.flatten();
        let examples = folders.find(|entry| entry.file_name().as_encoded_bytes().starts_with(b"music-"));
        let examples = examples.context("the package has no examples")?.path();
        let examples = examples.display();
        let configuration = format!(
            "stoptime=0.1\n[producer]\nbinary={examples}/waveproducer\nargs=4\nnp=1\n\
             [consumer]\nbinary={examples}/waveconsumer\nargs=wave\nnp=1\nproducer.wavedata -> wavedata[4]\n"
        );
        fs::write(job.folder.join("wave.music"), configuration)?;
        Ok(job.program(run, "music").arg("wave.music"))
    },
    is_right: |_, job| job.wrote("wave0.out", &["0 0.58269 0.947098 0.956712"]),
};

pub const NWCHEM: Application = Application {
    name: "nwchem",
    abi: Abi::Mpich,
    origin: Origin::Unpacked(&["nwchem-mpich"]),
    command: |run, job| {
        let run = run.env("NWCHEM_BASIS_LIBRARY", job.prefix.join("share/nwchem/libraries/"));
        Ok(job.program(run, "nwchem.mpich").arg(input("water.nw")))
    },
    is_right: |outcome, _| says(outcome, "Total SCF energy = -75.983993") && says(outcome, "nproc = 2"),
};

pub const QUANTUM_ESPRESSO: Application = Application {
    name: "quantum-espresso",
    abi: Abi::OpenMpi,
    origin: Origin::Unpacked(&["quantum-espresso", "quantum-espresso-data"]),
    command: |run, job| {
        let run = run.env("ESPRESSO_PSEUDO", job.prefix.join("share/espresso/pseudo"));
        Ok(job.program(run, "pw.x").arg("-in").arg(input("silicon.in")))
    },
    is_right: |outcome, _| {
        says(outcome, "! total energy = -15.794494") && says(outcome, "running on 2 processors")
    },
};

pub const SCOTCH: Application = Application {
    name: "ptscotch",
    abi: Abi::OpenMpi,
    origin: Origin::Unpacked(&["ptscotch"]),
    command: |run, job| {
        let ring: String = (0..1000)
            .map(|vertex| format!("2 {} {}\n", (vertex + 999) % 1000, (vertex + 1) % 1000))
            .collect();
        fs::write(job.folder.join("ring.grf"), format!("0\n1000 2000\n0 000\n{ring}"))?;
        Ok(job.program(run, "dgpart").words("2 ring.grf map -vm"))
    },
    // Two jobs of one rank would each report the cut.
    is_right: |outcome, _| outcome.stdout.matches("CommCutSz=0.002000\t(2)").count() == 1,
};

pub const COARRAYS: Application = Application {
    name: "opencoarrays",
    abi: Abi::OpenMpi,
    origin: Origin::Unpacked(&["libcoarrays-openmpi-dev"]),
    command: |run, job| {
        let mut programs = fs::read_dir(job.libraries().join("open-coarrays/openmpi/bin"))?.flatten();
        let tests = programs.find(|entry| entry.path().is_dir()).context("the package has no tests")?;
        Ok(run.arg(tests.path().join("coarray_distributed_transpose")))
    },
    is_right: |outcome, _| outcome.stdout.matches("test passed:").count() == 1,
};
