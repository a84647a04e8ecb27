//! How much processor this process may use. Whatever is missing in `/proc` and `/sys` means no limit.

use std::fs::read_to_string;
use std::io;
use std::path::Path;

/// How many CPUs this thread may run on.
pub fn allowed() -> u32 {
    (allowed_list().len() as u32).max(1)
}

/// The CPUs that this thread may run on, with a bit for each. There are none if the kernel does not say.
pub fn allowed_mask() -> Vec<u8> {
    read_mask(|mask| {
        // SAFETY: `mask` is writable for the size given, and aligned for a `cpu_set_t`.
        let status = unsafe { libc::sched_getaffinity(0, size_of_val(mask), mask.as_mut_ptr().cast()) };
        if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    })
}

/// The same as a list.
pub fn allowed_list() -> Vec<u32> {
    let mask = allowed_mask();
    (0..8 * mask.len() as u32).filter(|cpu| mask[*cpu as usize / 8] >> (cpu % 8) & 1 == 1).collect()
}

/// The kernel refuses a mask with fewer bits than the host can have CPUs, and `cpu_set_t` has only 1,024.
fn read_mask(read: impl Fn(&mut [u64]) -> io::Result<()>) -> Vec<u8> {
    for words in (4..=14).map(|power| 1 << power) {
        let mut mask = vec![0; words];
        match read(&mut mask) {
            Ok(()) => {
                let mut bytes: Vec<_> = mask.into_iter().flat_map(u64::to_le_bytes).collect();
                bytes.truncate(bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
                return bytes;
            }
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {}
            Err(_) => break,
        }
    }
    Vec::new()
}

/// The CPU on which this thread runs just now, or some fixed number if the kernel does not say.
#[inline]
pub fn current() -> u32 {
    // SAFETY: the call has no arguments.
    unsafe { libc::sched_getcpu() as u32 }
}

/// How many CPUs the machine has online.
pub fn online() -> u32 {
    // SAFETY: `sysconf` has no preconditions.
    let count = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) };
    u32::try_from(count).unwrap_or(1).max(allowed())
}

/// The tightest CPU quota of this process's cgroups, in CPUs.
pub fn quota() -> Option<f64> {
    quota_in(Path::new("/sys/fs/cgroup"), &read_to_string("/proc/self/cgroup").ok()?)
}

fn quota_in(root: &Path, membership: &str) -> Option<f64> {
    let quotas = membership.lines().flat_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let unified = controllers.is_empty();
        let top = if unified { root.to_owned() } else { root.join("cpu") };
        let limits_cpu = unified || controllers.split(',').any(|name| name == "cpu");
        let groups = Path::new(path.trim_start_matches('/')).ancestors();
        limits_cpu.then(|| groups.filter_map(move |group| quota_of(&top.join(group), unified)))
    });
    quotas.flatten().reduce(f64::min)
}

fn quota_of(group: &Path, unified: bool) -> Option<f64> {
    let read = |name| read_to_string(group.join(name)).ok();
    let text = if unified {
        read("cpu.max")?
    } else {
        read("cpu.cfs_quota_us")? + " " + &read("cpu.cfs_period_us")?
    };
    let mut numbers = text.split_whitespace().map(|word| word.parse::<f64>().ok().filter(|&n| n > 0.0));
    Some(numbers.next()?? / numbers.next()??)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mask_is_read_however_many_cpus_the_kernel_counts() {
        let kernel_of_5000 = |mask: &mut [u64]| {
            *mask.get_mut(4999 / 64).ok_or(io::Error::from_raw_os_error(libc::EINVAL))? = 1 << (4999 % 64);
            Ok(())
        };
        assert_eq!(read_mask(kernel_of_5000), [vec![0; 624], vec![0x80]].concat());
        assert!(allowed_list().contains(&current()));
    }

    #[test]
    fn the_tightest_quota_of_any_ancestor_counts() {
        let root = std::env::temp_dir().join(format!("tutti-cgroups-{}", std::process::id()));
        for (file, text) in [
            ("job/step/cpu.max", "max 100000\n"),
            ("job/cpu.max", "150000 100000\n"),
            ("cpu.max", "400000 100000\n"),
            ("cpu/old/cpu.cfs_quota_us", "50000\n"),
            ("cpu/old/cpu.cfs_period_us", "100000\n"),
            ("cpu/cpu.cfs_quota_us", "-1\n"),
            ("cpu/cpu.cfs_period_us", "100000\n"),
        ] {
            std::fs::create_dir_all(root.join(file).parent().unwrap()).unwrap();
            std::fs::write(root.join(file), text).unwrap();
        }
        assert_eq!(quota_in(&root, "0::/job/step\n"), Some(1.5));
        assert_eq!(quota_in(&root, "3:cpu,cpuacct:/old\n2:memory:/job\n"), Some(0.5));
        assert_eq!(quota_in(&root, "3:cpu:/\ngarbage\n"), None);
        std::fs::remove_dir_all(root).unwrap();
    }
}
