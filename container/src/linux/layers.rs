//! Who owns a layer's files on the host, and how a container's changes become a layer.

#![allow(unsafe_code)]

use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::Path;
use std::process::Stdio;

use rustix::fs::{Mode, OFlags};
use rustix::process::{getegid, geteuid};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::at;

/// The uid and gid of the containers that root starts. Debian and systemd give it to no account,
/// whereas daemons share `nobody`.
const UNPRIVILEGED: u32 = 65533;

/// Returns the uid and gid that containers have on the host: the caller's, unless that is root.
pub fn owner() -> (u32, u32) {
    match geteuid().as_raw() {
        0 => (UNPRIVILEGED, UNPRIVILEGED),
        uid => (uid, getegid().as_raw()),
    }
}

/// Gives an unpacked layer to [`owner`], unless it has it already. This blocks. It follows no link,
/// and changes the top folder last, so a call that was cut short can be repeated.
pub fn hand_over(layer: &Path) -> io::Result<()> {
    let (uid, gid) = owner();
    let file = layer.symlink_metadata().map_err(at(layer))?;
    if (file.uid(), file.gid()) == (uid, gid) {
        return Ok(());
    }
    if file.is_dir() {
        layer.read_dir().map_err(at(layer))?.try_for_each(|entry| hand_over(&entry?.path()))?;
    }
    lchown(layer, Some(uid), Some(gid)).map_err(at(layer))
}

/// Fails unless a container could change the layer's files.
pub fn verify(layer: &Path) -> io::Result<()> {
    let (folder, (uid, _)) = (layer.metadata().map_err(at(layer))?, owner());
    if folder.is_dir() && folder.uid() == uid {
        return Ok(());
    }
    let message = format!("a layer must be a folder of the user {uid}");
    Err(at(layer)(io::Error::new(io::ErrorKind::InvalidInput, message)))
}

/// Copies an upper layer, which must not change meanwhile, to a new folder.
///
/// GNU `cp` keeps whiteouts, extended attributes, hard links and holes, and follows no link.
pub async fn copy(upper: &Path, to: &Path) -> io::Result<()> {
    let to = std::path::absolute(to)?;
    std::fs::create_dir(&to).map_err(at(&to))?;
    let mut cp = as_owner("cp");
    cp.current_dir(upper).args(["--archive", "--preserve=xattr", "--", "."]).arg(&to);
    let copied = run(cp).await;
    if copied.is_err() {
        let mut rm = as_owner("rm");
        rm.args(["-rf", "--"]).arg(&to);
        run(rm).await?;
    }
    copied?;
    // The container may have locked its own root.
    std::fs::set_permissions(&to, PermissionsExt::from_mode(0o755))
}

/// Returns a command that can read and write the caller's files whatever their modes.
fn as_owner(program: &str) -> tokio::process::Command {
    let mut command = tokio::process::Command::new(program);
    command.stdin(Stdio::null()).kill_on_drop(true);
    if !geteuid().is_root() {
        let namespace = OwnNamespace::as_ids(0, 0);
        // SAFETY: the closure only makes system calls.
        unsafe { command.pre_exec(move || namespace.enter()) };
    }
    command
}

async fn run(mut command: tokio::process::Command) -> io::Result<()> {
    let output = command.output().await?;
    if output.status.success() {
        return Ok(());
    }
    let messages = String::from_utf8_lossy(&output.stderr);
    let first = messages.lines().next().unwrap_or("no message");
    Err(io::Error::other(format!("cannot copy the container's files: {first}")))
}

/// A user namespace that maps only the caller, whose process has every capability in it.
pub struct OwnNamespace {
    uid_map: String,
    gid_map: String,
}

impl OwnNamespace {
    /// The caller keeps its ids, and so loses the capabilities at `exec`.
    pub fn new() -> Self {
        let (uid, gid) = owner();
        Self::as_ids(uid, gid)
    }

    fn as_ids(uid: u32, gid: u32) -> Self {
        let outside = owner();
        Self {
            uid_map: format!("{uid} {} 1", outside.0),
            gid_map: format!("{gid} {} 1", outside.1),
        }
    }

    /// Makes and enters the namespace. It does not allocate, so it may run before `exec`.
    pub fn enter(&self) -> io::Result<()> {
        // SAFETY: the descriptor table is not unshared.
        unsafe { unshare_unsafe(UnshareFlags::NEWUSER) }?;
        for (file, text) in [
            (c"/proc/self/setgroups", "deny"),
            (c"/proc/self/uid_map", &self.uid_map),
            (c"/proc/self/gid_map", &self.gid_map),
        ] {
            let file = rustix::fs::open(file, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
            rustix::io::write(file, text.as_bytes())?;
        }
        Ok(())
    }
}
