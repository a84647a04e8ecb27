//! The GPU vendors' headers, which are fetched into the cache.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::Run;
use crate::cache::{self, FETCH_LIMIT};

/// The root of one of NVIDIA's CUDA 13.0 wheels, such as `runtime` or `nvcc`.
pub fn cuda_wheel(name: &str) -> Result<PathBuf> {
    let environment = cache::python_environment(
        &format!("gpu/cuda-{name}"),
        &["--no-deps", &format!("nvidia-cuda-{name}==13.0.*")],
    )?;
    let python =
        fs::read_dir(environment.join("lib"))?.next().context("the environment has no packages")??;
    Ok(python.path().join("site-packages/nvidia/cu13"))
}

/// The folder of `cuda.h`.
pub fn cuda_headers() -> Result<PathBuf> {
    Ok(cuda_wheel("runtime")?.join("include"))
}

/// The folder above `hip/`. Installing Debian's package would also bring the real runtime.
pub fn hip_headers() -> Result<PathBuf> {
    let root = cache::once("gpu/hip", |root| {
        fs::create_dir_all(root)?;
        let script = "apt-get download libamdhip64-dev && dpkg-deb --extract *.deb .";
        Run::new("sh").args(["-c", script]).current_dir(root).limit(FETCH_LIMIT).output().map(drop)
    })?;
    Ok(root.join("usr/include"))
}
