//! Kills a microVM's largest command when the guest thrashes.
//!
//! The kernel kills only once it can reclaim nothing. Before that it drops and reads back the pages
//! of running programs, for as long as minutes, in which the guest answers no call.

use std::fs::{self, File};
use std::io::{self, Write};
use std::num::NonZeroU32;

use crate::machine::MEMBERS;
use crate::sys;

/// The kernel reports when some task has waited for memory for 200 ms of a second.
const TRIGGER: &[u8] = b"some 200000 1000000\0";
/// Such waits are thrashing if the free memory and the page cache come to less than 8 MiB and a
/// twentieth of all. `MemAvailable` would also count caches of the kernel that it never gives up.
const FLOOR_KIB: u64 = 8 << 10;
const PARTS: u64 = 20;

/// Watches for as long as the guest runs. It fails if the kernel does not report pressure.
pub fn guard() -> io::Result<()> {
    let mut pressure = File::options().read(true).write(true).open("/proc/pressure/memory")?;
    pressure.write_all(TRIGGER)?;
    loop {
        sys::wait_for_news(&pressure);
        // The memory is looked at last, since a process may have ended meanwhile.
        largest_command().filter(|_| is_exhausted() == Some(true)).into_iter().for_each(sys::kill);
    }
}

fn is_exhausted() -> Option<bool> {
    let lines = fs::read_to_string("/proc/meminfo").ok()?;
    let amount =
        |name| lines.split_whitespace().skip_while(|it| *it != name).nth(1)?.parse::<u64>().ok();
    let left = amount("MemFree:")? + amount("Active(file):")? + amount("Inactive(file):")?;
    Some(left < FLOOR_KIB + amount("MemTotal:")? / PARTS)
}

/// Returns the process that the kernel would choose, unless one is ending. That has a score of 0
/// while it still holds its memory, and no other is to die for it.
fn largest_command() -> Option<u32> {
    let scored = |id: &str| {
        let score = fs::read_to_string(format!("/proc/{id}/oom_score")).ok()?;
        Some((score.trim().parse::<NonZeroU32>().ok()?, id.parse().ok()?))
    };
    let all: Option<Vec<_>> = fs::read_to_string(MEMBERS).ok()?.lines().map(scored).collect();
    all?.into_iter().max().map(|(_, id)| id)
}
