//! The memory that this machine's programs hold. Files' pages are left out, since the kernel can drop them.

const HELD: [&str; 5] = ["AnonPages:", "Shmem:", "KernelStack:", "PageTables:", "SUnreclaim:"];

/// Returns the bytes that are held now.
pub fn held() -> std::io::Result<f64> {
    std::fs::read_to_string("/proc/meminfo").map(|table| held_in(&table))
}

fn held_in(table: &str) -> f64 {
    let values = table.lines().filter_map(|line| HELD.iter().find_map(|it| line.strip_prefix(it)));
    values.filter_map(|it| it.trim_end_matches("kB").trim().parse::<f64>().ok()).sum::<f64>()
        * 1024.0
}

#[cfg(test)]
mod tests {
    #[test]
    fn cached_files_do_not_count() {
        let table = "Cached: 900 kB\nAnonPages:   5 kB\nShmem: 2 kB\nShmemHugePages: 70 kB\n";
        assert_eq!(super::held_in(table), 7.0 * 1024.0);
    }
}
