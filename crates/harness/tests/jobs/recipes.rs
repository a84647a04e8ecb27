//! The recipes for conda and for environment modules in `docs/migrating.md`, run as they are written.

use std::fs;
use std::os::unix::fs::symlink;

use tutti_harness::{Abi, Program, Rig, Run, Scratch, cache, has_abi, has_programs, repository, skip, tree};

use crate::vendors::{conda_peers, rpath_to};

/// A shell that runs `start`, as a user's would at login, and then the first block under `heading`.
fn recipe(start: &str, heading: &str) -> Run {
    let manual = fs::read_to_string(repository().join("docs/migrating.md")).unwrap();
    let section = manual.split_once(&format!("# {heading}\n")).expect("the manual has that heading").1;
    let block = section.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0;
    let script = format!("TUTTI=$0\n{start}\nset -e\n{block}");
    Run::new("bash").args(["-c", &script]).arg(tree().root()).limit(180)
}

#[test]
fn conda() {
    if !(has_abi("conda", Abi::OpenMpi) && has_programs("conda", &["micromamba"])) {
        return;
    }
    let environment = match cache::conda_environment("mpi4py-conda", &["openmpi=5", "mpi4py"]) {
        Ok(environment) => environment,
        Err(error) => return skip("conda", &format!("{error:#}")),
    };
    let scratch = Scratch::new("conda");
    symlink(environment, scratch.join("env")).unwrap();
    let run = recipe(r#"eval "$(micromamba shell hook --shell bash)""#, "conda").current_dir(&scratch);
    run.run().success().lines_are(["4 Tutti"; 4]).quiet();
}

#[test]
fn environment_modules() {
    if !(has_programs("environment modules", &["modulecmd"]) && Rig::Slurm.is_available()) {
        return;
    }
    let (scratch, cluster) = (Scratch::new("modules"), Rig::Slurm.start());
    fs::create_dir(scratch.join("site")).unwrap();
    scratch.write("site/openmpi", "#%Module1.0\nsetenv MPI_HOME /usr\n");
    let start = format!(
        r#"cd '{}'; export MODULEPATH=$PWD/site; eval "$(modulecmd bash autoinit)"; module load openmpi"#,
        scratch.display()
    );
    for peer in conda_peers() {
        let program = Program::new("swapping/size.c").flags([rpath_to(peer), "-DONLY_TUTTI".into()]);
        fs::copy(program.build_with(peer), scratch.join("a.out")).unwrap();
        cluster.enter(recipe(&start, "Environment modules")).run().success().lines_are(["one of 4"; 8]);
    }
}
