//! Ends a frozen container that has lost its host, since its agent is frozen too and cannot.
//!
//! The warden is a shell outside the container. It waits for its input to close, as it does when
//! the host dies, sleeps for the container's linger, and kills it.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

use super::cgroup::Cgroup;

const SCRIPT: &str = r#"read _; sleep "$1"; kill -9 $(cat "$2"); echo "$3" > "$4""#;
pub const PID_FILE: &str = "warden";

pub struct Warden(Child);

impl Warden {
    /// Starts a warden, and records it in the container's folder.
    pub fn post(folder: &Path, cgroup: &Cgroup, linger: Duration) -> io::Result<Self> {
        let (switch, thawed) = cgroup.switch(false);
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", SCRIPT, "sandtable-warden", &linger.as_secs_f64().to_string()]);
        shell.arg(cgroup.members()).arg(thawed).arg(switch).current_dir("/").process_group(0);
        let child =
            shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        fs::write(folder.join(PID_FILE), child.id().unwrap_or(0).to_string())?;
        Ok(Self(child))
    }

    pub async fn dismiss(mut self) {
        // Its input is open, so the shell has no child yet.
        let _ = self.0.kill().await;
    }
}

/// Ends the warden that an earlier process posted, if its pid is still that warden's.
pub fn dismiss_recorded(folder: &Path, cgroup: &Cgroup) {
    let find = || {
        let pid = fs::read_to_string(folder.join(PID_FILE)).ok()?;
        let (arguments, members) =
            (fs::read(format!("/proc/{pid}/cmdline")).ok()?, cgroup.members());
        arguments.split(|byte| *byte == 0).find(|it| *it == members.as_os_str().as_bytes())?;
        Pid::from_raw(pid.parse().ok()?)
    };
    if let Some(warden) = find() {
        let _ = kill_process_group(warden, Signal::KILL);
    }
}
