//! GPU drivers for tests: strict stand-ins, built from `programs/gpu/stand_in`, or the machine's own.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::Result;
use tutti_workbench::{Run, cache, gpu, repository, target_folder};

use crate::{Program, programs_folder};

/// A driver.
#[derive(Clone, Debug)]
pub struct Gpu {
    /// `cuda` or `hip`.
    pub vendor: &'static str,
    headers: PathBuf,
    /// The stand-in's folder, unless the driver is real.
    stand_in: Option<PathBuf>,
}

impl Gpu {
    /// The names of the vendors.
    pub const VENDORS: [&str; 2] = ["cuda", "hip"];

    fn headers(vendor: &str) -> Result<PathBuf> {
        if vendor == "cuda" { gpu::cuda_headers() } else { gpu::hip_headers() }
    }

    /// The machine's driver, if it has a device of this vendor.
    pub fn real(vendor: &'static str) -> Result<Option<Gpu>> {
        let is_present = Path::new(if vendor == "cuda" { "/dev/nvidiactl" } else { "/dev/kfd" }).exists();
        is_present.then(|| Ok(Gpu { vendor, headers: Self::headers(vendor)?, stand_in: None })).transpose()
    }

    /// The vendor's stand-in, which is built if its sources have changed.
    pub fn stand_in(vendor: &'static str) -> Result<Gpu> {
        let (headers, kernels) = (Self::headers(vendor)?, repository().join("crates/gpu/kernels"));
        let source = programs_folder().join(format!("gpu/stand_in/{vendor}.cpp"));
        let mut hasher = DefaultHasher::new();
        for file in [&source, &source.with_file_name("model.h"), &kernels.join("kernels.cu")] {
            fs::read(file)?.hash(&mut hasher);
        }
        let folder = target_folder().join(format!("programs/{vendor}-{:016x}", hasher.finish()));
        let library = folder.join(if vendor == "cuda" { "libcuda.so.1" } else { "libamdhip64.so" });
        let _lock = cache::lock(&library)?;
        if !library.exists() {
            let compiler = Run::new("g++")
                .words("-std=gnu++17 -O1 -ffp-contract=off -shared -fPIC -D__HIP_PLATFORM_AMD__");
            compiler
                .arg("-I")
                .arg(&headers)
                .arg("-I")
                .arg(kernels)
                .arg(source)
                .arg("-o")
                .arg(library)
                .limit(300)
                .output()?;
        }
        Ok(Gpu { vendor, headers, stand_in: Some(folder) })
    }

    /// Whether it is a stand-in.
    pub fn is_stand_in(&self) -> bool {
        self.stand_in.is_some()
    }

    /// The flags with which a C program can include `programs/gpu/gpu.h`.
    pub fn flags(&self) -> [String; 4] {
        let include = |folder: &Path| format!("-I{}", folder.display());
        let vendor = format!("-D{}", self.vendor.to_uppercase());
        [include(&self.headers), include(&programs_folder().join("gpu")), vendor, "-ldl".into()]
    }

    /// `programs/gpu/buffers.c`.
    pub fn program(&self) -> Program {
        Program::new("gpu/buffers.c").flags(self.flags())
    }

    /// The random program, with buffers of every kind of memory.
    pub fn random_program(&self) -> Program {
        crate::random::program().flags(["-DGPU_BUFFERS"]).flags(self.flags())
    }

    /// Lets a run find the driver.
    pub fn apply(&self, run: Run) -> Run {
        run.envs(self.stand_in.iter().map(|folder| ("LD_LIBRARY_PATH", folder)))
    }
}
