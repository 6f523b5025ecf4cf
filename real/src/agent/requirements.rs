//! Gathers what a runtime needs from the host. The agent and the doctor make the same checks, so
//! they cannot disagree.

use std::env;
use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::Access;
use rustix::process::{PidfdFlags, getpid, pidfd_open};

use super::child::Child;
use super::firecracker::{Firecracker, OLDEST, PROBE};
use super::launcher::{Launcher, Program};
use super::linux::Outfit;
use super::scratch::{self, Scratch};
use super::{Refusal, clock, host};
use crate::doctor::Finding;
use crate::protocol::Priority;
use crate::runtime::{self, is_at_least};
use crate::{Runtime, Setup};

/// All that a node needs to run sandboxes.
pub struct Equipment {
    pub setup: Setup,
    pub launcher: Launcher,
    /// `None` for the `process` runtime.
    pub firecracker: Option<Firecracker>,
    pub boot_timeout: Duration,
    pub work_rate: u64,
}

/// Makes every check. The refusal is the first that failed.
pub(super) async fn equip(setup: Setup) -> (Vec<Finding>, Result<Equipment, Refusal>) {
    let (runtime, tmpdir) =
        (setup.runtime, setup.tmpdir.clone().unwrap_or_else(scratch::default_parent));
    scratch::sweep(&tmpdir);
    let mut checks = Checks(Vec::new());
    let launcher = checks.note("platform", platform());
    checks.note("open files", room(host::room_in_files(), "raise the hard limit, `ulimit -Hn`"));
    checks.note("processes", room(host::room_in_processes(), "raise `ulimit -u`, or `pids.max`"));
    let boot_timeout = checks.note("boot time-out", boot_timeout());
    let mut firecracker = None;
    if let (Runtime::Firecracker, Some(launcher)) = (runtime, &launcher) {
        checks.note("kvm", kvm());
        let found = checks
            .note("firecracker", find_firecracker(launcher, setup.firecracker.as_deref()).await);
        let scratch = checks.note("scratch folder", make_scratch(&tmpdir));
        let mut linux = None;
        if let Some((wanted, scratch)) = setup.linux.clone().zip(scratch.as_ref()) {
            // The event loop must go on giving signs of life.
            let folder = scratch.guests();
            let gather = move || (Outfit::gather(&wanted, &folder, &mut checks), checks);
            (linux, checks) = tokio::task::spawn_blocking(gather).await.expect("it ran");
        }
        let parts = found.zip(scratch);
        firecracker = parts.map(|((binary, version), scratch)| Firecracker {
            binary,
            version,
            scratch,
            linux,
        });
    }
    let equipment = match (checks.0.iter().find(|finding| !finding.ok), launcher, boot_timeout) {
        (Some(Finding { detail, fix, .. }), ..) => {
            let message = format!("the `{runtime}` runtime cannot run here: {detail}");
            Err(Refusal::host(message, fix.clone().unwrap_or_default()))
        }
        (None, Some(launcher), Some(boot_timeout)) => Ok(Equipment {
            setup,
            launcher,
            firecracker,
            boot_timeout,
            work_rate: clock::work_rate(),
        }),
        (None, ..) => unreachable!("a check that gives nothing notes a failure"),
    };
    (checks.0, equipment)
}

/// A thing and what to say of it; or what is wrong and how to put it right.
pub type Check<T> = Result<(T, String), (String, &'static str)>;

pub struct Checks(Vec<Finding>);

impl Checks {
    pub fn note<T>(&mut self, what: &'static str, check: Check<T>) -> Option<T> {
        let (thing, found, fix) = match check {
            Ok((thing, detail)) => (Some(thing), Ok(detail), ""),
            Err((detail, fix)) => (None, Err(detail), fix),
        };
        self.0.push(Finding::new(what, found, fix));
        thing
    }
}

fn platform() -> Check<Launcher> {
    let kernel = host::kernel();
    pidfd_open(getpid(), PidfdFlags::empty())
        .map_err(|error| (format!("{kernel} gives no pidfd: {error}"), "use Linux 5.3 or later"))?;
    let fix = "set vm.memfd_noexec below 2, and check `ulimit -u`";
    let launcher = Launcher::new().map_err(|e| (format!("no guest can be started: {e}"), fix))?;
    Ok((launcher, format!("x86-64 {kernel}")))
}

fn room(sandboxes: u64, fix: &'static str) -> Check<()> {
    match sandboxes {
        0 => Err(("the limit leaves room for no sandbox".into(), fix)),
        _ => Ok(((), format!("room for {sandboxes} sandboxes"))),
    }
}

fn boot_timeout() -> Check<Duration> {
    let fix = "set it to a number of seconds above 0";
    runtime::boot_timeout().map(|limit| (limit, format!("{limit:?}"))).map_err(|why| (why, fix))
}

fn kvm() -> Check<()> {
    let error = match File::options().read(true).write(true).open("/dev/kvm") {
        Ok(_) => return Ok(((), "/dev/kvm opens".into())),
        Err(error) => error,
    };
    let fix = match error.kind() {
        ErrorKind::PermissionDenied => "run `sudo usermod -aG kvm $USER` and log in again",
        _ => {
            "turn on virtualization in the firmware, or nested virtualization for a VM, and load \
             kvm_intel or kvm_amd; give a container `--device /dev/kvm`; or use `--on process`"
        }
    };
    Err((format!("/dev/kvm does not open: {error}"), fix))
}

async fn find_firecracker(launcher: &Launcher, given: Option<&Path>) -> Check<(PathBuf, String)> {
    let fix = "put a current release from https://github.com/firecracker-microvm/firecracker/releases \
               on PATH, under the name `firecracker`, or give its path in a hosts file";
    let binary = locate("firecracker", given).map_err(|why| (why, fix))?;
    let words = vec![binary.clone().into(), "--version".into()];
    let mut child =
        Child::new(launcher.launch(Program { words, ..Program::default() }, Priority::Even));
    let _ = tokio::time::timeout(Duration::from_secs(30), child.ended()).await;
    let said = child.destroy().await;
    let path = binary.display();
    let version = said.split_once("Firecracker v").and_then(|(_, rest)| rest.split(' ').next());
    let version = version.ok_or_else(|| (format!("{path} gives no version ({said})"), fix))?;
    if !is_at_least(version, OLDEST) {
        let (major, minor) = OLDEST;
        return Err((format!("{path} is version {version}, older than {major}.{minor}"), fix));
    }
    let detail = format!("{path} is version {version}");
    Ok(((binary, version.into()), detail))
}

/// The program at the path that was `given`, or else the one called `name` on the PATH.
pub fn locate(name: &str, given: Option<&Path>) -> Result<PathBuf, String> {
    let runs = |path: &PathBuf| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok();
    let checked = |path: &Path| std::path::absolute(path).ok().filter(runs);
    match given {
        Some(path) => checked(path).ok_or(format!("there is no program {}", path.display())),
        None => env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .find_map(|folder| checked(&folder.join(name)))
            .ok_or(format!("`{name}` is not on PATH")),
    }
}

fn make_scratch(tmpdir: &Path) -> Check<Scratch> {
    let parent = tmpdir.display();
    let fix = "free some space there, or set TMPDIR to a local folder that you can write to";
    let scratch =
        Scratch::new(tmpdir, PROBE).map_err(|e| (format!("cannot write in {parent}: {e}"), fix))?;
    Ok((scratch, format!("{parent} is writable")))
}
