//! What containers need of the host, with a remedy for each lack.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs, io};

use super::cgroup::Cgroup;
use super::delegation;
use crate::Lack;

/// The first kernel whose tmpfs has the extended attributes that an unprivileged overlay needs.
const LINUX: (u32, u32) = (6, 6);
/// The first `bwrap` that mounts overlays.
const BWRAP: (u32, u32) = (0, 11);

const INSTALL_BWRAP: &str = "install bubblewrap 0.11 or later (Debian 13, Ubuntu 25.04 and Fedora \
    42 have it), or build it and put it first in PATH";
const DELEGATE: &str = "start in a cgroup of your own: \
    `systemd-run --user --scope -p Delegate=yes sim serve …` (as root, leave out `--user`)";

/// The settings that forbid user namespaces, each with its forbidding value and a remedy.
const SETTINGS: [(&str, &str, &str); 3] = [
    ("user/max_user_namespaces", "0", "run `sudo sysctl user.max_user_namespaces=65536`"),
    (
        "kernel/unprivileged_userns_clone",
        "0",
        "run `sudo sysctl kernel.unprivileged_userns_clone=1`",
    ),
    (
        "kernel/apparmor_restrict_unprivileged_userns",
        "1",
        "give `sim` an AppArmor profile with `flags=(unconfined)` and the rule `userns,`, or run \
         `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`",
    ),
];

pub struct Host {
    pub agent: &'static [u8],
    pub bwrap: PathBuf,
    pub cgroup: Cgroup,
}

pub fn find() -> Result<Host, Vec<Lack>> {
    let agent =
        sandtable_guest::agent().map_err(|why| Lack::new("this build has no guest agent", why));
    let cgroup = delegation::own_cgroup().map_err(|error| {
        Lack::new(format!("containers cannot be given limits ({error})"), DELEGATE)
    });
    match (agent, bwrap(), cgroup, kernel()) {
        (Ok(agent), Ok(bwrap), Ok(cgroup), Ok(())) => Ok(Host { agent, bwrap, cgroup }),
        (a, b, c, d) => Err([a.err(), b.err(), c.err(), d.err()].into_iter().flatten().collect()),
    }
}

/// Names the likely cause of a trial container's failure.
pub fn explain(error: &io::Error) -> Lack {
    let is_set = |name: &str, value: &str| {
        fs::read_to_string(format!("/proc/sys/{name}")).is_ok_and(|text| text.trim() == value)
    };
    let remedy = SETTINGS.iter().find(|(name, value, _)| is_set(name, value)).map_or(
        "allow user namespaces and mounts; inside Docker, that takes `--privileged`",
        |setting| setting.2,
    );
    Lack::new(format!("a trial container failed ({error})"), remedy)
}

fn bwrap() -> Result<PathBuf, Lack> {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).find_map(|it| it.join("bwrap").canonicalize().ok());
    let bwrap = found.ok_or_else(|| Lack::new("`bwrap` is not in PATH", INSTALL_BWRAP))?;
    let output = Command::new(&bwrap).arg("--version").output().map(|it| it.stdout);
    let text = String::from_utf8_lossy(output.as_deref().unwrap_or_default());
    if version(&text) < Some(BWRAP) {
        let problem = format!("{} ({}) cannot mount overlays", bwrap.display(), text.trim());
        return Err(Lack::new(problem, INSTALL_BWRAP));
    }
    Ok(bwrap)
}

fn kernel() -> Result<(), Lack> {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    if version(&release) < Some(LINUX) {
        let problem = format!("Linux {release} cannot keep an overlay's changes in a tmpfs");
        return Err(Lack::new(problem, "use Linux 6.6 or later"));
    }
    Ok(())
}

/// Returns the first two numbers in a text such as `bubblewrap 0.11.0`.
fn version(text: &str) -> Option<(u32, u32)> {
    let mut numbers = text.split(|it: char| !it.is_ascii_digit()).filter_map(|it| it.parse().ok());
    numbers.next().zip(numbers.next())
}
