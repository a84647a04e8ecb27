//! Device memory on libfabric. There is no GPU here, so the harness's mock takes host memory for it.

use std::process::Command;

use tutti_mpi_transport::remote::{MemoryKind, Span, Usage};
use tutti_workbench::repository;

use crate::open;

/// The path of the stand-in for libfabric whose providers keep the rules of real cards.
fn mock() -> String {
    let (sources, library) = (
        repository().join("crates/harness/programs/network"),
        concat!(env!("CARGO_TARGET_TMPDIR"), "/mock_fabric.so"),
    );
    let options =
        ["-shared", "-fPIC", "mock_fabric.c", "-Wl,--version-script=stand_in.map", "-ldl", "-o", library];
    assert!(Command::new("cc").args(options).current_dir(sources).status().unwrap().success());
    library.into()
}

#[test]
fn ofi_registers_device_memory_only_where_the_provider_takes_it() {
    let (mock, mut bytes) = (mock(), [0_u8; 64]);
    // The mock's only GPUs are CUDA's first and HIP's second.
    let kinds = [MemoryKind::Host, MemoryKind::Cuda(0), MemoryKind::Hip(1), MemoryKind::Cuda(1)];
    for (provider, asks, expected) in [
        ("cxi", "always", [true, true, true, false]),
        ("cxi", "auto", [true, false, false, false]),
        ("opx", "always", [true, false, false, false]),
    ] {
        let settings = [
            ("btl_ofi_library", &*mock),
            ("btl_ofi_provider_include", provider),
            ("btl_ofi_device_memory", asks),
        ];
        let Some(mut job) = open::fabric(&tutti_mpi_transport::ofi::NETWORK, &settings) else { return };
        let memory = job.ends[0].transport.remote_memory().unwrap();
        let registers = |kind| {
            // SAFETY: the bytes outlive the registration.
            let registration =
                unsafe { memory.register(Span { start: bytes.as_mut_ptr(), len: 64, kind }, Usage::Window) };
            registration.map(|registration| memory.deregister(registration)).is_some()
        };
        assert_eq!(kinds.map(registers), expected, "{provider}, {asks}");
    }
}
