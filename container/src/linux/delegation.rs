//! Finds the cgroups beneath which containers get theirs.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use sandtable_host::cgroup::Cgroups;

use super::at;
use super::cgroup::{self, Cgroup};

/// In version 2 a cgroup whose children have limits can hold no process, so ours move to this child.
const LEAF: &str = "sandtable-host";

/// Returns this process's own cgroup, made ready for children with limits.
pub fn own_cgroup() -> io::Result<Cgroup> {
    let all = Cgroups::of_this_process();
    let own = Cgroup::by_controller(|controller| {
        let missing = || io::Error::other(format!("no {controller} controller is mounted"));
        let mut folder = all.folders(controller).into_iter().next().ok_or_else(missing)?;
        if folder.ends_with(LEAF) {
            folder.pop();
        }
        rustix::fs::access(&folder, rustix::fs::Access::WRITE_OK).map_err(at(&folder))?;
        Ok(folder)
    })?;
    for (controller, folder) in own.limited() {
        if folder.is_unified {
            enable(&folder.path, controller)?;
        }
    }
    Ok(own)
}

fn enable(own: &Path, controller: &str) -> io::Result<()> {
    let lists = |file: &str| {
        let names = fs::read_to_string(own.join(file)).unwrap_or_default();
        names.split_whitespace().any(|name| name == controller)
    };
    if lists("cgroup.subtree_control") {
        return Ok(());
    }
    if !lists("cgroup.controllers") {
        return Err(at(own)(io::Error::other(format!("it has no {controller} controller"))));
    }
    // Only the root has no type, and it is exempt from the rule.
    let is_root = !own.join("cgroup.type").exists();
    let mut tries = 0..10;
    loop {
        if !is_root {
            vacate(own)?;
        }
        match fs::write(own.join("cgroup.subtree_control"), format!("+{controller}")) {
            // A process was forked while the others moved.
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy && tries.next().is_some() => {
            }
            written => return written.map_err(at(own)),
        }
    }
}

/// Moves the cgroup's processes to its leaf, if they are all ours or systemd has delegated it. The
/// cgroup of a terminal is writable too, but is not ours to rearrange.
fn vacate(own: &Path) -> io::Result<()> {
    let is_marked = |name| rustix::fs::getxattr(own, name, &mut [0; 8]).is_ok();
    let is_delegated = is_marked("user.delegate") || is_marked("trusted.delegate");
    let processes = cgroup::processes(own);
    if !is_delegated && let Some(other) = processes.iter().find(|pid| is_foreign(**pid)) {
        return Err(at(own)(io::Error::other(format!("it also holds the process {other}"))));
    }
    let leaf = own.join(LEAF);
    fs::create_dir_all(&leaf).map_err(at(&leaf))?;
    for pid in processes {
        // A process may have ended. One that cannot move makes the caller's next step fail.
        let _ = fs::write(leaf.join("cgroup.procs"), pid.to_string());
    }
    Ok(())
}

/// Returns whether a process is alive, and neither runs this program nor descends from one that does.
fn is_foreign(pid: i32) -> bool {
    let program = |pid: &i32| PathBuf::from(format!("/proc/{pid}/exe")).read_link().ok();
    let parent = |pid: &i32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
    };
    let ours = std::env::current_exe().ok();
    let is_ours = std::iter::successors(Some(pid), parent).any(|pid| program(&pid) == ours);
    !is_ours && parent(&pid).is_some()
}
