//! Fetching a package's source with `apt-get source`, without root and without touching the system's lists.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use tutti_workbench::Run;
use tutti_workbench::cache::FETCH_LIMIT;

/// Puts in `folder` what the folder `part` of the source of `package` holds. `part` may have wildcards.
pub fn unpack(package: &str, part: &str, folder: &Path) -> Result<()> {
    let apt = folder.join("apt");
    fs::create_dir_all(apt.join("lists/partial"))?;
    write_source_lists(&apt.join("sources"))?;
    let apt_get = |words| {
        let places = [
            ("Etc::SourceList", "none"),
            ("Etc::SourceParts", "sources"),
            ("State::Lists", "lists"),
            ("Cache", ""),
        ];
        let options = places.map(|(key, name)| format!("--option=Dir::{key}={}", apt.join(name).display()));
        Run::new("apt-get").args(options).words(words).current_dir(&apt).limit(FETCH_LIMIT)
    };
    // The machine may list repositories that have no sources, which the next step does not mind.
    let updated = apt_get("update --option=Acquire::Retries=0").try_run()?;
    apt_get("source --download-only")
        .arg(package)
        .output()
        .with_context(|| format!("cannot fetch the source of {package}\n{updated}"))?;

    let mut files = fs::read_dir(&apt)?.filter_map(|entry| Some(entry.ok()?.path()));
    let archive =
        files.find(|file| file.to_string_lossy().contains(".orig.tar.")).context("no source archive came")?;
    let tar =
        Run::new("tar").arg("xf").arg(archive).arg(format!("--strip-components={}", part.split('/').count()));
    tar.args(["--wildcards", "--no-wildcards-match-slash", part])
        .current_dir(folder)
        .limit(FETCH_LIMIT)
        .output()?;
    Ok(fs::remove_dir_all(apt)?)
}

/// Copies the lists of the distribution's own repositories, with `deb` turned into `deb-src`.
fn write_source_lists(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    let to_source = |line: &str| match line.strip_prefix("deb ") {
        Some(rest) => format!("deb-src {rest}\n"),
        None if line.starts_with("Types:") => "Types: deb-src\n".into(),
        None => format!("{line}\n"),
    };
    for list in ["sources.list", "sources.list.d/debian.sources", "sources.list.d/ubuntu.sources"] {
        if let Ok(text) = fs::read_to_string(Path::new("/etc/apt").join(list)) {
            let name = list.rsplit('/').next().unwrap_or(list);
            fs::write(folder.join(name), text.lines().map(to_source).collect::<String>())?;
        }
    }
    Ok(())
}
