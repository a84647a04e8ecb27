//! `lib/pkgconfig`: Tutti's own names, and those that build systems look for.

use anyhow::Result;
use tutti_layout::Abi;

use super::{Build, Prefix};
use crate::VERSION;

pub fn install(build: &Build, prefix: &Prefix) -> Result<()> {
    for abi in build.abis() {
        let names: &[&str] = match abi {
            Abi::Mpich => &["tutti-mpi", "mpi", "mpi-c", "mpi-cxx", "mpi-fort", "mpich"],
            Abi::OpenMpi => &["tutti-mpi-openmpi", "ompi", "ompi-c", "ompi-cxx", "ompi-fort"],
            Abi::Standard => &["tutti-mpi-standard", "mpi-abi"],
        };
        let (include, library) = (abi.include_folder(), abi.link_name());
        let bindings = abi.cxx_link_names()[0];
        let has_bindings = prefix.root().join(format!("lib/lib{bindings}.so")).exists();
        let description = |name: &str| {
            let is_for_cxx = has_bindings && name.ends_with("-cxx");
            let bindings = if is_for_cxx { format!("-l{bindings} ") } else { String::new() };
            format!(
                "prefix=${{pcfiledir}}/../..
libdir=${{prefix}}/lib
includedir=${{prefix}}/{include}

Name: Tutti
Description: MPI 5.0, with the {abi} ABI
Version: {VERSION}
Cflags: -I${{includedir}}
Libs: -L${{libdir}} -Wl,-rpath,${{libdir}} -Wl,--enable-new-dtags {bindings}-l{library}
"
            )
        };
        names
            .iter()
            .try_for_each(|name| prefix.write(format!("lib/pkgconfig/{name}.pc"), description(name)))?;
    }
    Ok(())
}
