//! Writing into a tree. A file is replaced by renaming, so that running jobs keep the old one.

use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};
use tutti_workbench::target_folder;

/// A tree being written. Its methods take paths inside it, and leave alone what is already right.
pub struct Prefix {
    root: PathBuf,
}

impl Prefix {
    pub fn create(root: &Path) -> Result<Prefix> {
        let created = fs::create_dir_all(root).and_then(|()| root.canonicalize());
        Ok(Prefix { root: created.with_context(|| format!("cannot create {}", root.display()))? })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Installs a file with these contents.
    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> Result<()> {
        if fs::read(self.root.join(&path)).is_ok_and(|old| old == contents.as_ref()) {
            return Ok(());
        }
        self.replace(path.as_ref(), |new| fs::write(new, contents))
    }

    /// Installs a copy of a file that is not a program.
    pub fn copy(&self, path: impl AsRef<Path>, source: &Path) -> Result<()> {
        self.write(path, fs::read(source).with_context(|| format!("cannot read {}", source.display()))?)
    }

    /// Installs a program or library that Cargo built. A tree inside the build folder shares Cargo's file.
    pub fn artifact(&self, path: impl AsRef<Path>, source: &Path) -> Result<()> {
        let identity = |file: &Path| fs::symlink_metadata(file).map(|data| (data.dev(), data.ino()));
        let built = identity(source).with_context(|| format!("cannot read {}", source.display()))?;
        if identity(&self.root.join(&path)).is_ok_and(|installed| installed == built) {
            return Ok(());
        }
        let share = self.root.starts_with(target_folder());
        self.replace(path.as_ref(), |new| {
            if share && fs::hard_link(source, new).is_ok() { Ok(()) } else { fs::copy(source, new).map(drop) }
        })
    }

    /// Installs a symbolic link. `target` is relative to the link's folder.
    pub fn link(&self, path: impl AsRef<Path>, target: impl AsRef<Path>) -> Result<()> {
        if fs::read_link(self.root.join(&path)).is_ok_and(|old| old == target.as_ref()) {
            return Ok(());
        }
        self.replace(path.as_ref(), |new| symlink(target, new))
    }

    /// Removes what an earlier installation may have left.
    pub fn remove(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = self.root.join(path);
        match fs::remove_file(&path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result.with_context(|| format!("cannot remove {}", path.display())),
        }
    }

    fn replace(&self, path: &Path, create: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
        let path = self.root.join(path);
        let new = path.with_added_extension("new");
        let steps = || {
            fs::create_dir_all(path.parent().unwrap_or(&self.root))?;
            // An interrupted install may have left one.
            fs::remove_file(&new).ok();
            create(&new)?;
            fs::rename(&new, &path)
        };
        steps().with_context(|| format!("cannot write {}", path.display()))
    }
}
