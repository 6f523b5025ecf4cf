//! Finds this process's cgroups, of version 1 or 2, and reads their limits.

use std::fs;
use std::path::{Path, PathBuf};

use sandtable_model::units::Bytes;
use serde::{Deserialize, Serialize};

/// The memory and cores that a machine, or one cgroup on it, has left for its agents together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit {
    /// The cgroup's device and inode, or `None` for the machine.
    pub cgroup: Option<(u64, u64)>,
    pub memory: Option<Bytes>,
    /// The CPU quota, rounded down to whole cores.
    pub cores: Option<u32>,
}

/// The texts of `/proc/self/cgroup` and `/proc/self/mountinfo`.
pub struct Cgroups {
    memberships: String,
    mounts: String,
}

impl Cgroups {
    pub fn of_this_process() -> Self {
        let read = |file| String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into();
        Self { memberships: read("/proc/self/cgroup"), mounts: read("/proc/self/mountinfo") }
    }

    /// Returns the folder of this process's cgroup for `controller`, then its visible ancestors.
    pub fn folders(&self, controller: &str) -> Vec<PathBuf> {
        let lists = |list: &str| list.split(',').any(|name| name == controller);
        let memberships = self.memberships.lines();
        let mut memberships = memberships.filter_map(|it| it.split_once(':')?.1.split_once(':'));
        // A controller that no hierarchy of version 1 has belongs to version 2, whose list is empty.
        let first = memberships.clone().find(|(list, _)| lists(list));
        let Some((_, own)) = first.or_else(|| memberships.find(|(list, _)| list.is_empty())) else {
            return Vec::new();
        };
        let within = |line: &str| {
            let (place, kind) = line.split_once(" - ")?;
            let is_ours = match kind.split(' ').collect::<Vec<_>>()[..] {
                ["cgroup", _, options] => lists(options),
                ["cgroup2", ..] => first.is_none(),
                _ => false,
            };
            // A container has only a part of the hierarchy mounted, which starts at `top`.
            let mut fields = place.split(' ').skip(3).map(unescape);
            let (top, point) = fields.next().zip(fields.next()).filter(|_| is_ours)?;
            let below = Path::new(own).strip_prefix(top).ok()?;
            Some(below.ancestors().map(|group| point.join(group)).collect())
        };
        self.mounts.lines().rev().find_map(within).unwrap_or_default()
    }

    /// Returns every limit on memory or CPU time that applies to this process.
    pub fn limits(&self) -> Vec<Limit> {
        let limit = |folder: &Path, memory, cores| {
            Some(Limit { cgroup: Some(identity(folder)?), memory, cores })
        };
        let (memory, cpu) = (self.folders("memory"), self.folders("cpu"));
        let memory = memory.iter().filter_map(|it| limit(it, Some(free_memory(it)?), None));
        memory.chain(cpu.iter().filter_map(|it| limit(it, None, Some(cores(it)?)))).collect()
    }

    /// Returns how many more threads the `pids` controller allows this process.
    pub fn free_threads(&self) -> Option<u64> {
        let free = |folder: &PathBuf| {
            Some(number(folder, "pids.max")?.saturating_sub(number(folder, "pids.current")?))
        };
        self.folders("pids").iter().filter_map(free).min()
    }
}

/// Unlike its path, a cgroup's device and inode are the same in every namespace.
#[cfg(unix)]
fn identity(folder: &Path) -> Option<(u64, u64)> {
    use std::os::unix::fs::MetadataExt;
    folder.metadata().ok().map(|file| (file.dev(), file.ino()))
}

#[cfg(not(unix))]
fn identity(_: &Path) -> Option<(u64, u64)> {
    None
}

/// Returns the limit less what is in use. As in `MemAvailable`, clean page cache counts as free.
fn free_memory(folder: &Path) -> Option<Bytes> {
    /// Version 1 writes no limit as a number near 2^63.
    const UNLIMITED: u64 = 1 << 62;
    let statistics = fs::read_to_string(folder.join("memory.stat")).unwrap_or_default();
    let statistic = |name: &str| {
        let mut lines = statistics.lines().filter_map(|line| line.split_once(' '));
        lines.find(|(key, _)| *key == name)?.1.parse::<u64>().ok()
    };
    // Above `memory.high` the kernel throttles, which would spoil a measurement.
    let limits =
        ["memory.max", "memory.high", "memory.limit_in_bytes"].map(|it| number(folder, it));
    let limits = limits.into_iter().chain([statistic("hierarchical_memory_limit")]);
    let limit = limits.flatten().min().filter(|limit| *limit < UNLIMITED)?;
    let used = number(folder, "memory.current").or_else(|| number(folder, "memory.usage_in_bytes"));
    let cache = ["active_file", "inactive_file"]
        .map(|name| statistic(&format!("total_{name}")).or_else(|| statistic(name)).unwrap_or(0));
    Some(Bytes(limit.saturating_sub(used.unwrap_or(0).saturating_sub(cache.iter().sum()))))
}

/// Returns how many whole cores the cgroup's CPU quota can keep busy.
fn cores(folder: &Path) -> Option<u32> {
    let (quota, period): (u64, u64) = match fs::read_to_string(folder.join("cpu.max")) {
        Ok(text) => {
            let (quota, period) = text.trim().split_once(' ')?;
            (quota.parse().ok()?, period.parse().ok()?)
        }
        Err(_) => (number(folder, "cpu.cfs_quota_us")?, number(folder, "cpu.cfs_period_us")?),
    };
    quota.checked_div(period)?.try_into().ok()
}

/// Reads a number from a kernel's file. `max` and -1 mean no limit, and give `None`.
pub fn number(folder: &Path, file: &str) -> Option<u64> {
    fs::read_to_string(folder.join(file)).ok()?.trim().parse().ok()
}

fn unescape(field: &str) -> PathBuf {
    field.replace("\\040", " ").replace("\\134", "\\").into()
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use super::*;

    /// Returns each limit's memory and cores, and the free threads. `@` is the folder of `files`.
    fn read(memberships: &str, mounts: &str, files: &[(&str, &str)]) -> (Vec<u64>, Vec<u32>, u64) {
        let top = tempfile::tempdir().unwrap();
        for (name, text) in files {
            fs::create_dir_all(top.path().join(name).parent().unwrap()).unwrap();
            fs::write(top.path().join(name), format!("{text}\n")).unwrap();
        }
        let mounts = mounts.replace('@', top.path().to_str().unwrap());
        let cgroups = Cgroups { memberships: memberships.into(), mounts };
        let limits = cgroups.limits();
        let memory = limits.iter().filter_map(|it| Some(it.memory?.0)).collect();
        (memory, limits.iter().filter_map(|it| it.cores).collect(), cgroups.free_threads().unwrap())
    }

    #[test]
    fn version_2_gives_the_limits_of_every_level_less_what_is_in_use() {
        let files = [
            ("job/memory.max", "1000"),
            ("job/memory.high", "max"),
            ("job/memory.current", "600"),
            ("job/memory.stat", "shmem 50\ninactive_file 100\nactive_file 30"),
            ("job/cpu.max", "250000 100000"),
            ("job/pids.max", "40"),
            ("job/pids.current", "15"),
            ("job/step/memory.max", "900"),
            ("job/step/memory.high", "500"),
            ("job/step/memory.current", "20"),
            ("job/step/cpu.max", "max 100000"),
        ];
        let found = read("0::/job/step", "30 1 0:26 / @ rw shared:4 - cgroup2 cgroup2 rw", &files);
        assert_eq!(found, (vec![500 - 20, 1000 - (600 - 130)], vec![2], 25));
    }

    #[test]
    fn version_1_is_found_where_a_container_mounts_only_its_own_part() {
        let memberships = "5:cpuset:/\n4:memory:/docker/a b\n3:cpu,cpuacct:/docker/a b\n0::/";
        let mounts = "1 0 0:1 / @/set rw - cgroup cgroup rw,cpuset\n\
            2 0 0:2 /docker/a\\040b @/memory ro - cgroup cgroup rw,memory\n\
            3 0 0:3 /docker @/cpu ro - cgroup cgroup rw,cpu,cpuacct\n\
            4 0 0:4 / @/unified rw - cgroup2 cgroup2 rw";
        let files = [
            ("memory/memory.limit_in_bytes", "9223372036854771712"),
            ("memory/memory.usage_in_bytes", "300"),
            (
                "memory/memory.stat",
                "active_file 1\nhierarchical_memory_limit 800\ntotal_active_file 200",
            ),
            ("cpu/cpu.cfs_quota_us", "-1"),
            ("cpu/cpu.cfs_period_us", "100000"),
            ("cpu/a b/cpu.cfs_quota_us", "50000"),
            ("cpu/a b/cpu.cfs_period_us", "100000"),
            ("unified/pids.max", "9"),
            ("unified/pids.current", "2"),
        ];
        assert_eq!(read(memberships, mounts, &files), (vec![800 - 100], vec![0], 7));
    }
}
