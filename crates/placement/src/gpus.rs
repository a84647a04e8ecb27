//! Giving each rank on a host its nearest GPUs, by the variable that makes them the only ones visible.

use std::fs;
use std::path::{Path, PathBuf};

use crate::ranges::parse_cpus;
use crate::{Error, Result};

const CUDA: &str = "CUDA_VISIBLE_DEVICES";
const ROCM: &str = "ROCR_VISIBLE_DEVICES";

/// One GPU.
#[derive(Clone)]
struct Gpu {
    /// What the variable calls it. The first is given to ranks.
    names: Vec<String>,
    /// The CPUs that are local to it, if that is known.
    cpus: Vec<u32>,
}

/// The GPUs that a job may use on this host.
pub struct Gpus {
    /// The variable that chooses among them.
    pub variable: &'static str,
    all: Vec<Gpu>,
}

/// The entries of a folder, with numbers in numerical order.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut entries: Vec<_> =
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    entries.sort_by_key(|path| (path.as_os_str().len(), path.clone()));
    entries
}

/// The last word of the line of `file` that starts with `label`.
fn field(file: &Path, label: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().last().map(String::from))
}

/// A GPU whose device file this job may open. A scheduler hides the others, and the drivers do not number those.
fn usable(device_file: &Path, in_sys: &Path, names: Vec<String>) -> Option<Gpu> {
    fs::File::open(device_file).ok()?;
    let cpus = fs::read_to_string(in_sys.join("local_cpulist")).ok().and_then(|list| parse_cpus(list.trim()));
    Some(Gpu { names, cpus: cpus.unwrap_or_default() })
}

/// By their unique names, since CUDA need not number them in the order of the bus.
fn nvidia(root: &Path) -> Vec<Gpu> {
    let gpu = |folder: &PathBuf| {
        let field = |label| field(&folder.join("information"), label);
        let in_sys = root.join("sys/bus/pci/devices").join(folder.file_name()?);
        usable(
            &root.join(format!("dev/nvidia{}", field("Device Minor:")?)),
            &in_sys,
            vec![field("GPU UUID:")?],
        )
    };
    entries(&root.join("proc/driver/nvidia/gpus")).iter().filter_map(gpu).collect()
}

fn amd(root: &Path) -> Vec<Gpu> {
    let gpu = |folder: &PathBuf| {
        let name = format!("renderD{}", field(&folder.join("properties"), "drm_render_minor")?);
        usable(
            &root.join("dev/dri").join(&name),
            &root.join("sys/class/drm").join(name).join("device"),
            Vec::new(),
        )
    };
    entries(&root.join("sys/class/kfd/kfd/topology/nodes")).iter().filter_map(gpu).collect()
}

impl Gpus {
    /// Those under the file system's `root`, or those of them that the job's own `variable` lists.
    pub fn find(root: &Path, variable: impl Fn(&str) -> Option<String>) -> Self {
        let (nvidia, amd) = (nvidia(root), amd(root));
        let is_amd =
            nvidia.is_empty() && (!amd.is_empty() || variable(CUDA).is_none() && variable(ROCM).is_some());
        let (name, mut all) = if is_amd { (ROCM, amd) } else { (CUDA, nvidia) };
        all.iter_mut().enumerate().for_each(|(index, gpu)| gpu.names.push(index.to_string()));
        if let Some(listed) = variable(name) {
            let known = |name: &str| all.iter().find(|gpu| gpu.names.iter().any(|own| own == name));
            let gpu = |name: &str| Gpu {
                names: vec![name.into()],
                cpus: known(name).map_or(Vec::new(), |gpu| gpu.cpus.clone()),
            };
            all = listed.split(',').map(str::trim).filter(|name| !name.is_empty()).map(gpu).collect();
        }
        Self { variable: name, all }
    }

    /// The variable's value for each rank, from the CPUs that it is bound to. Each gets `count` of its nearest, as far as
    /// that loads no GPU beyond an even share.
    pub fn assign<'a>(&self, bindings: impl Iterator<Item = &'a [u32]>, count: usize) -> Result<Vec<String>> {
        if count > self.all.len() {
            return Err(Error(format!(
                "each rank is to have {count} GPUs, but there are {}",
                self.all.len()
            )));
        }
        let bindings: Vec<_> = bindings.collect();
        let (mut users, mut given) = (vec![0; self.all.len()], vec![Vec::new(); bindings.len()]);
        let share = (bindings.len() * count).div_ceil(self.all.len().max(1));
        // First the ranks that can have a near one within its share, and then the rest.
        for wants_near in [true, false] {
            for (cpus, own) in bindings.iter().zip(&mut given) {
                let suits = |gpu: usize, users: &[usize]| {
                    !wants_near
                        || users[gpu] < share && cpus.iter().any(|cpu| self.all[gpu].cpus.contains(cpu))
                };
                while own.len() < count
                    && let Some(gpu) = (0..users.len())
                        .filter(|gpu| !own.contains(gpu) && suits(*gpu, &users))
                        .min_by_key(|&gpu| users[gpu])
                {
                    users[gpu] += 1;
                    own.push(gpu);
                }
            }
        }
        Ok(given
            .iter()
            .map(|own| own.iter().map(|&gpu| &*self.all[gpu].names[0]).collect::<Vec<_>>().join(","))
            .collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_get_their_nearest_usable_gpus_in_even_shares() {
        let root = std::env::temp_dir().join(format!("tutti-gpus-{}", std::process::id()));
        let write = |path: String, text: &str| {
            fs::create_dir_all(root.join(&path).parent().unwrap()).unwrap();
            fs::write(root.join(path), text).unwrap();
        };
        for (minor, cpus) in ["4-7\n", "0-3\n", "0-3\n"].into_iter().enumerate() {
            let information = format!("Model: \t X\nGPU UUID: \t GPU-{minor}\nDevice Minor: \t {minor}\n");
            write(format!("proc/driver/nvidia/gpus/0000:0{minor}:00.0/information"), &information);
            write(format!("sys/bus/pci/devices/0000:0{minor}:00.0/local_cpulist"), cpus);
        }
        (0..2).for_each(|minor| write(format!("dev/nvidia{minor}"), ""));
        let given = |listed: Option<&str>, cpus: &[u32]| {
            Gpus::find(&root, |_| listed.map(Into::into)).assign(cpus.chunks(1), 1).unwrap()
        };
        assert_eq!(given(None, &[0, 1, 4, 5]), ["GPU-1", "GPU-1", "GPU-0", "GPU-0"]);
        assert_eq!(given(None, &[0, 1]), ["GPU-1", "GPU-0"]);
        assert_eq!(given(Some("0, 1"), &[0, 4]), ["1", "0"]);
        fs::remove_dir_all(root).unwrap();
    }
}
