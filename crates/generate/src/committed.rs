//! The generated files that are committed. The others are made when Tutti is installed.

use std::path::Path;

use anyhow::Result;

use crate::constants::Abi;
use crate::{Table, entries, fortran, header, logic, shmem, values};

/// The path from `root` and the text of every generated file.
pub fn generate(root: &Path) -> Result<Vec<(String, String)>> {
    let table = Table::read(root)?;
    let mut files = Vec::new();
    for abi in Abi::ALL {
        files.push((format!("include/generated/{}/mpi.h", abi.name()), header::header(&table, abi)));
    }
    let generated = |name: &str| format!("crates/capi/src/generated/{name}.rs");
    for chapter in &table.chapters {
        let logic = logic::scan(&root.join("crates/capi/src"), &chapter.name)?;
        files.push((generated(&chapter.name), entries::chapter(chapter, &logic)?));
    }
    let routines = fortran::routines(&table);
    files.push(("crates/capi/src/fortran/generated/bindings.rs".into(), fortran::bindings(&routines)?));
    files.push(("crates/fortran/src/generated/mod.rs".into(), fortran::names(&table, &routines)));
    files.push((generated("mod"), entries::index(&table.chapters)));
    files.push(("crates/capi/src/abi/generated/constants.rs".into(), values::constants(&table.constants)));
    files.push(("crates/capi/src/generated/open_mpi_objects.rs".into(), values::objects(&table.constants)));
    files.extend(shmem::files(root)?);
    Ok(files)
}
