//! The Python packages. The wheel puts the whole tree at the root of the environment.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use tutti_workbench::{Run, repository};

use super::{NAME, PACK_LIMIT, Packing, SUMMARY, files_below, glibc, unlink};
use crate::VERSION;

fn stem() -> String {
    format!("{}-{VERSION}", NAME.replace('-', "_"))
}

fn metadata() -> String {
    let licence = env!("CARGO_PKG_LICENSE");
    format!(
        "Metadata-Version: 2.1\nName: {NAME}\nVersion: {VERSION}\nSummary: {SUMMARY}\nLicense: {licence}\n"
    )
}

pub fn pack(packing: &Packing) -> Result<PathBuf> {
    let (data, information) = (format!("{}.data", stem()), format!("{}.dist-info", stem()));
    unlink::replace_links(&packing.stage_tree(&format!("{data}/data"))?)?;

    let is_portable = glibc::needed(packing.tree)? <= glibc::OLDEST;
    let platform = if is_portable { format!("manylinux_2_{}", glibc::OLDEST) } else { "linux".into() };
    let tag = format!("py3-none-{platform}_{}", packing.arch()?.name());
    let folder = packing.stage.join(&information);
    fs::create_dir(&folder)?;
    fs::write(folder.join("METADATA"), metadata())?;
    fs::write(
        folder.join("WHEEL"),
        format!("Wheel-Version: 1.0\nGenerator: xtask\nRoot-Is-Purelib: false\nTag: {tag}\n"),
    )?;
    fs::write(folder.join("RECORD"), record(packing.stage)? + &format!("{information}/RECORD,,\n"))?;

    let file = packing.out.join(format!("{}-{tag}.whl", stem()));
    let zip = Run::new("python3").words("-m zipfile --create").arg(&file).args([data, information]);
    zip.current_dir(packing.stage).limit(PACK_LIMIT).output()?;
    Ok(file)
}

pub fn sdist(packing: &Packing) -> Result<PathBuf> {
    let (file, information) =
        (packing.out.join(format!("{}.tar.gz", stem())), packing.stage.join("PKG-INFO"));
    fs::write(&information, metadata())?;
    let archive = Run::new("git")
        .arg("archive")
        .arg(format!("--prefix={}/", stem()))
        .arg("--add-file")
        .arg(information);
    archive.arg("--output").arg(&file).arg("HEAD").current_dir(repository()).output()?;
    Ok(file)
}

/// A line for each file, with its hash and size.
fn record(root: &Path) -> Result<String> {
    let files = files_below(root)?;
    let sums = Run::new("sha256sum").arg("--zero").args(&files).output()?;
    let line = |(file, sum): (&PathBuf, &str)| {
        let (path, size) = (file.strip_prefix(root)?.display(), file.metadata()?.len());
        Ok(format!("{path},sha256={},{size}\n", hex_to_base64(sum.split(' ').next().unwrap_or(sum))))
    };
    files.iter().zip(sums.split('\0')).map(line).collect()
}

/// To the URL-safe alphabet, with no padding. Three hexadecimal digits are two of base 64.
fn hex_to_base64(hex: &str) -> String {
    const DIGITS: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    let nibbles: Vec<_> = hex.chars().filter_map(|digit| digit.to_digit(16)).collect();
    let pair = |group: &[u32]| {
        let bits = group.iter().fold(0, |bits, nibble| bits << 4 | nibble) << (4 * (3 - group.len()));
        [bits >> 6, bits & 63].into_iter().take(group.len().min(2))
    };
    nibbles.chunks(3).flat_map(pair).map(|digit| char::from(DIGITS[digit as usize])).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_empty_files_hash_is_as_in_any_wheel() {
        let hex = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
        assert_eq!(super::hex_to_base64(hex), "47DEQpj8HBSa-_TImW-5JCeuQeRkm5NMpJWZG3hSuFU");
    }
}
