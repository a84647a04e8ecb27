//! The Rust API beside C libraries and GPUs, what it refuses to compile, and its packages. Its other tests are in its crate.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use tutti_harness::gpu::Gpu;
use tutti_harness::{Abi, Run, Scratch, has_abi, mpirun, repository, skip};
use tutti_workbench::target_folder;

const HDF5: &str = "/usr/include/hdf5/openmpi";

fn cargo(arguments: &str) -> Run {
    Run::new(env!("CARGO")).words(arguments).current_dir(repository()).limit(900)
}

/// A file that Cargo built from the Rust API.
pub fn built(name: &str) -> PathBuf {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        // With these packages and an example among the targets, Cargo uses what it has built for the tests.
        let build = cargo("build --workspace --exclude xtask --example ring --example heat");
        let hdf5 = if Path::new(HDF5).exists() { "--features tutti-mpi-interop/hdf5 --bin hdf5" } else { "" };
        build.words("--lib --bin called-from-c --bin device").words(hdf5).run().success();
        target_folder().join("debug")
    });
    FOLDER.join(name)
}

#[test]
fn hdf5_takes_a_communicator_and_gives_one_back() {
    if !Path::new(HDF5).exists() {
        return skip("hdf5", "it needs libhdf5-openmpi-dev");
    }
    if !has_abi("hdf5", Abi::OpenMpi) {
        return;
    }
    let scratch = Scratch::new("hdf5");
    let file = scratch.join("ranks.h5");
    let has_items = |ranks: &[u64]| {
        let items: Vec<_> =
            ranks.iter().flat_map(|rank| [(1000 + rank).to_ne_bytes(); 4]).flatten().collect();
        fs::read(&file).unwrap().windows(items.len()).any(|bytes| bytes == items)
    };
    let outcome = mpirun().ranks(3).arg(built("hdf5")).arg(&file).run();
    outcome.success().stdout_is("HDF5 wrote 12 items for the ranks [2, 1, 0].\n").quiet();
    assert!(has_items(&[2, 1, 0]));
    // With no launcher the real Open MPI is loaded, and never called.
    Run::new(built("hdf5")).arg(&file).run().success().stdout_has("4 items").quiet();
    assert!(has_items(&[0]));
}

#[test]
fn c_may_start_and_end_mpi() {
    for options in ["", "--check"] {
        mpirun().ranks(2).words(options).arg(built("called-from-c")).run().success().lines_are(["shared"; 2]);
    }
}

#[test]
fn device_buffers_work_in_every_form() {
    match Gpu::stand_in("cuda") {
        Ok(gpu) => {
            _ = gpu
                .apply(mpirun().ranks(2))
                .arg(built("device"))
                .run()
                .success()
                .lines_are(["on the device"; 2])
        }
        Err(error) => skip("gpu", &format!("{error:#}")),
    }
}

#[test]
fn the_crates_can_be_packaged() {
    let scratch = Scratch::new("package");
    let needed = cargo("tree --package tutti-mpi --all-features --edges no-dev --prefix none").run();
    let names = needed.success().stdout.lines().filter_map(|line| line.split(' ').next());
    let names: std::collections::BTreeSet<_> = names.filter(|name| name.starts_with("tutti-mpi")).collect();
    let package = cargo("package --allow-dirty --no-verify --target-dir").arg(&*scratch);
    package.args(names.iter().map(|name| format!("--package={name}"))).run().success();
    for name in names {
        assert!(
            scratch.join(format!("package/{name}-{}.crate", env!("CARGO_PKG_VERSION"))).exists(),
            "{name}"
        );
    }
}

/// `cargo test` checks only that each example fails: stable rustdoc ignores the error's code unless it is told so.
#[test]
fn what_must_not_compile_fails_for_the_right_reason() {
    let page = repository().join("crates/api/src/refused.md");
    let count = fs::read_to_string(&page).unwrap().matches("```compile_fail,E").count();
    let rustdoc = Run::new("rustdoc").env("RUSTC_BOOTSTRAP", "1").words("--edition 2024 --test").arg(page);
    let library = format!("--extern=tutti_mpi={}", built("libtutti_mpi.rlib").display());
    let outcome = rustdoc.arg(library).arg("-L").arg(built("deps")).limit(300).run();
    outcome.success().stdout_has(&format!("ok. {count} passed"));
}

#[test]
fn only_the_launcher_feature_brings_in_the_launcher_and_the_dwarf_reader() {
    let heavy = ["tutti-mpi-launch", "tutti-mpi-diagnosis", "addr2line", "gimli", "object"];
    for (features, expected) in [("", &heavy[..]), ("--no-default-features", &[])] {
        let tree = Run::new(env!("CARGO")).words("tree --package tutti-mpi --edges no-dev --prefix none");
        let outcome = tree.words(features).current_dir(repository()).limit(900).run();
        outcome.success();
        let is_listed =
            |name: &&str| outcome.stdout.lines().any(|line| line.starts_with(&format!("{name} v")));
        assert_eq!(heavy.into_iter().filter(is_listed).collect::<Vec<_>>(), expected, "{}", outcome.stdout);
    }
}
