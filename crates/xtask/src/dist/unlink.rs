//! Replacing a tree's symbolic links, which a wheel cannot hold.
//!
//! A copy of a library would be a second Tutti in a process that asks for two of its names. So each further name
//! becomes an empty library that needs the real one.

use std::fs;
use std::path::Path;

use anyhow::Result;

use super::files_below;
use crate::arch::Arch;
use crate::install::forwarding_library;

pub fn replace_links(root: &Path) -> Result<()> {
    let arch = Arch::of(&root.join("bin/tutti"))?;
    for link in files_below(root)?.into_iter().filter(|file| file.is_symlink()) {
        let (target, real) = (fs::read_link(&link)?, link.canonicalize()?);
        fs::remove_file(&link)?;
        if !link.starts_with(root.join("lib")) {
            fs::copy(real, &link)?;
        } else if link.parent() == Some(&root.join("lib"))
            && link.extension().is_some_and(|ending| ending == "so")
        {
            // The linker does not look through an empty library, and does read a script.
            fs::write(&link, format!("INPUT({})\n", target.display()))?;
        } else {
            forwarding_library(arch, &link, None, &target)?;
        }
    }
    Ok(())
}
