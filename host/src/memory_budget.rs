//! How much more memory this process may take before the system would refuse it or kill it.

use crate::cgroup::Cgroups;

/// Returns the bytes that this process may still take: the least that its own limits, its
/// cgroups and the host leave. On systems other than Linux there is no bound.
pub fn available() -> u64 {
    let limits = [("Max address space", "VmSize:"), ("Max data size", "VmData:")];
    let of_limits = limits.into_iter().filter_map(|(limit, used)| {
        let limit = number_after("/proc/self/limits", limit)?;
        Some(limit.saturating_sub(kibibytes("/proc/self/status", used)?))
    });
    let of_cgroups = Cgroups::of_this_process().limits().into_iter().filter_map(|it| it.memory);
    of_cgroups.map(|it| it.0).chain(of_host()).chain(of_limits).min().unwrap_or(u64::MAX)
}

/// The bytes that the kernel estimates to be available on the whole host.
pub fn of_host() -> Option<u64> {
    kibibytes("/proc/meminfo", "MemAvailable:")
}

/// The bytes that this process has mapped, whether or not it has touched them.
pub fn mapped() -> u64 {
    kibibytes("/proc/self/status", "VmSize:").unwrap_or(0)
}

fn kibibytes(file: &str, label: &str) -> Option<u64> {
    Some(number_after(file, label)? << 10)
}

fn number_after(file: &str, label: &str) -> Option<u64> {
    let text = std::fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok())
}
