//! GPU buffers, on stand-in drivers.

use tutti_harness::gpu::Gpu;
use tutti_harness::{Outcome, PASSED, Run, Scratch, any_abi, mpirun, random, skip, tree};

fn stand_in(vendor: &'static str) -> Option<Gpu> {
    Gpu::stand_in(vendor).inspect_err(|error| skip("gpu", &format!("{error:#}"))).ok()
}

fn both() -> impl Iterator<Item = Gpu> {
    Gpu::VENDORS.into_iter().filter_map(stand_in)
}

fn run(gpu: &Gpu, mpirun: Run, chapters: &str) -> Outcome {
    let scratch = Scratch::new("gpu");
    gpu.apply(mpirun).arg(gpu.program().build(any_abi())).words(chapters).current_dir(&scratch).run()
}

#[test]
fn every_kind_of_memory_works_with_a_driver_that_is_loaded_late() {
    for gpu in both() {
        let chapters = "kinds strided reductions staged progress devices queries asserted";
        run(&gpu, mpirun().ranks(3), chapters).success().stdout_is(PASSED).quiet();
    }
}

#[test]
fn long_messages_go_by_ipc_or_else_in_a_pipeline() {
    for gpu in both() {
        run(&gpu, mpirun().ranks(2), "ipc").success().quiet();
        run(&gpu, mpirun().ranks(2).words("--mca btl_sm_single_copy_mechanism none"), "ipc")
            .success()
            .quiet();
        run(&gpu, mpirun().ranks(2), "pipeline").success().quiet();
    }
}

#[test]
fn reductions_run_in_kernels_and_a_context_may_be_made_anew() {
    let Some(gpu) = stand_in("cuda") else { return };
    let wanting = mpirun().ranks(3).words("--memory-alloc-kinds cuda:device");
    run(&gpu, wanting, "reductions_stay_on_devices operations reductions").success().quiet();
    run(&gpu, mpirun().ranks(2), "reset").success().quiet();
}

#[test]
fn a_way_that_gives_wrong_bytes_is_left_with_a_notice() {
    let Some(gpu) = stand_in("cuda") else { return };
    for (fault, chapters, notice) in [
        ("pack", "strided", "does not pack with a kernel"),
        ("ptx", "strided reductions", "cannot load Tutti's kernels"),
        ("reduce", "reductions", "MPI_SUM of MPI_INT runs on the host"),
        ("ipc", "devices", "now go through the host"),
    ] {
        let faulty = mpirun().ranks(2).words("--memory-alloc-kinds cuda").env("STAND_IN_FAULT", fault);
        run(&gpu, faulty, chapters).success().stderr_has(notice);
    }
}

#[test]
fn support_can_be_turned_off_or_promised_away() {
    let Some(gpu) = stand_in("cuda") else { return };
    let refused = run(&gpu, mpirun().ranks(2).words("--gpu-support off"), "refused");
    refused.failure().stderr_has("sendbuf is in CUDA device memory, but GPU support is turned off");
    run(&gpu, mpirun().ranks(2).words("--mca mpi_assert_memory_alloc_kinds system"), "never_asks").success();
}

#[test]
fn the_random_program_passes_with_device_buffers() {
    for (gpu, setup) in both().zip([random::SM, random::TCP]) {
        if setup.rig.is_available() {
            let (scratch, program) = (Scratch::new("gpu"), gpu.random_program().build(any_abi()));
            let run = setup.apply(gpu.apply(mpirun().ranks(3))).arg(program).current_dir(&scratch);
            let outcome = run.words("--steps 28 --in-turn 1 --pauses 0 --max-bytes 300000").run();
            outcome.check(random::judge(&outcome).is_ok(), "a pass");
        }
    }
}

#[test]
fn the_doctor_shows_the_driver_and_the_path() {
    let Some(gpu) = stand_in("cuda") else { return };
    let outcome = gpu.apply(tree().run("tutti")).arg("doctor").run();
    outcome.stdout_has("CUDA 13.0, with 3 devices: Stand-in 0").stdout_has("device to device by IPC");
}

#[test]
fn mpirun_shares_out_the_visible_gpus() {
    let asking =
        |count| mpirun().ranks(3).args(["--gpus-per-proc", count]).env("CUDA_VISIBLE_DEVICES", "4,6");
    let show = ["sh", "-c", "echo $PMI_RANK $CUDA_VISIBLE_DEVICES"];
    asking("1").args(show).run().success().lines_are(["0 4", "1 6", "2 4"]);
    asking("3").args(show).run().failure().stderr_has("3 GPUs, but there are 2");
}
