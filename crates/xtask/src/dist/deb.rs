//! The Debian package. It keeps to a folder of its own, so that it can be installed beside Debian's MPIs.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use anyhow::Result;
use tutti_workbench::Run;

use super::{NAME, PACK_LIMIT, Packing, SUMMARY, glibc};
use crate::VERSION;

pub fn pack(packing: &Packing) -> Result<PathBuf> {
    let tree = packing.stage_tree(&format!("usr/lib/{NAME}"))?;
    let programs = packing.stage.join("usr/bin");
    let pages = packing.stage.join("usr/share/man/man1");
    fs::create_dir(&programs)?;
    fs::create_dir_all(&pages)?;
    for entry in fs::read_dir(tree.join("bin"))? {
        let name = entry?.file_name().display().to_string();
        // Debian's own pattern: mpirun.openmpi, mpirun.mpich.
        let public = if name == "tutti" { name.clone() } else { format!("{name}.tutti") };
        symlink(format!("../lib/{NAME}/bin/tutti"), programs.join(&public))?;
        symlink(format!("../../../lib/{NAME}/share/man/man1/{name}.1"), pages.join(public + ".1"))?;
    }

    let (architecture, glibc) = (packing.arch()?.debian_name(), glibc::needed(packing.tree)?);
    let control = format!(
        "Package: {NAME}
Version: {VERSION}
Architecture: {architecture}
Maintainer: The Tutti contributors
Section: science
Priority: optional
Depends: libc6 (>= 2.{glibc}), libgcc-s1 | libgcc1
Suggests: gcc, g++, gfortran, libfabric1, libpmix2, openssh-client
Description: {SUMMARY}
 Run mpirun.tutti and mpicc.tutti, or put /usr/lib/{NAME}/bin first on PATH.
"
    );
    fs::create_dir(packing.stage.join("DEBIAN"))?;
    fs::write(packing.stage.join("DEBIAN/control"), control)?;

    let file = packing.out.join(format!("{NAME}_{VERSION}_{architecture}.deb"));
    let dpkg = Run::new("dpkg-deb").words("--root-owner-group -Zgzip --build").arg(packing.stage).arg(&file);
    dpkg.limit(PACK_LIMIT).output()?;
    Ok(file)
}
