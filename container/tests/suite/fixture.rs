//! A BusyBox layer, a state folder, and short ways to call a container's agent.

use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs};

use sandtable_container::{Container, Containers, Limits, Spec, check, hand_over};
use sandtable_guest::{Call, Command, Configuration, Entry, Location, Output, Process, Status};
use tempfile::TempDir;
use tokio::net::UnixStream;

pub const MIB: u64 = 1 << 20;
pub const LIMITS: Limits =
    Limits { millicores: Some(1000), memory: 64 * MIB, processes: 40, disk: 8 * MIB };

pub struct Host {
    pub containers: Containers,
    pub folder: TempDir,
}

pub struct Sandbox(pub Container);

impl Host {
    pub async fn new() -> Option<Self> {
        let folder = tempfile::tempdir().unwrap();
        let lack = check().await.first().map(ToString::to_string);
        if let Some(why) = lack.or_else(|| busybox_layer(&folder.path().join("layer")).err()) {
            let test = std::thread::current();
            // The harness would swallow `eprintln!`.
            let _ = writeln!(std::io::stderr(), "skipped: {}: {why}", test.name().unwrap_or(""));
            return None;
        }
        Some(Self { containers: Containers::open(&state(folder.path())).unwrap(), folder })
    }

    pub fn spec(&self, id: &str) -> Spec {
        Spec::new(id, vec![self.folder.path().join("layer")], LIMITS)
    }

    pub async fn start(&self, id: &str) -> Sandbox {
        self.start_as(self.spec(id)).await
    }

    pub async fn start_as(&self, spec: Spec) -> Sandbox {
        let sandbox = Sandbox(self.containers.create(spec).await.unwrap());
        let (user, accounts) = (Some("user".into()), vec!["user".into()]);
        let configuration = Configuration { user, accounts, ..Configuration::default() };
        sandbox.call().await.configure(configuration).await.unwrap();
        sandbox
    }
}

impl Sandbox {
    pub async fn call(&self) -> Call<UnixStream> {
        Call::new(self.0.connect().await.unwrap())
    }

    pub async fn start(&self, command: Command) -> Process<UnixStream> {
        self.call().await.start(command).await.unwrap()
    }

    pub async fn run(&self, command: Command) -> (String, Status) {
        finish(self.start(command).await).await
    }

    /// Runs a script that must succeed, and returns its output.
    pub async fn sh(&self, script: &str) -> String {
        let (output, status) = self.run(sh(script)).await;
        assert_eq!(status, Status::Code(0), "{script}: {output}");
        output
    }

    pub async fn write(&self, path: &str, bytes: &[u8]) -> sandtable_guest::Result<Entry> {
        let mut upload = self.call().await.write(at(path), Vec::new()).await?;
        upload.write(bytes).await?;
        upload.finish().await
    }

    pub async fn end(self) {
        self.0.destroy().await.unwrap();
    }
}

/// Returns a state folder whose path is too long for a socket's address.
pub fn state(folder: &Path) -> PathBuf {
    folder.join("state".repeat(25))
}

pub fn sh(script: &str) -> Command {
    Command { argv: ["sh", "-c", script].map(String::from).into(), ..Command::default() }
}

pub fn at(path: &str) -> Location {
    Location { path: path.into(), user: None }
}

/// Returns the rest of a process's output, of all kinds together, and its status.
pub async fn finish(mut process: Process<UnixStream>) -> (String, Status) {
    let mut all = Vec::new();
    loop {
        match process.next().await.unwrap() {
            Output::Stdout(bytes) | Output::Stderr(bytes) | Output::Pty(bytes) => all.extend(bytes),
            Output::Exit(exit) => return (String::from_utf8(all).unwrap(), exit.status),
        }
    }
}

pub async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !holds().await {
        assert!(start.elapsed() < Duration::from_secs(60), "it never came to hold");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

fn busybox_layer(root: &Path) -> Result<(), String> {
    let missing = || "it needs a static `busybox` in PATH (Debian's busybox-static)".to_owned();
    let path = env::var_os("PATH").unwrap_or_default();
    let busybox = env::split_paths(&path).map(|it| it.join("busybox")).find(|it| it.exists());
    let busybox = busybox.ok_or_else(missing)?;
    // A dynamic program names its loader in its first page.
    if fs::read(&busybox).unwrap()[..4096].windows(4).any(|it| it == b"/ld-") {
        return Err(missing());
    }
    for folder in ["bin", "etc", "root", "tmp", "opt/kept", "opt/gone"] {
        fs::create_dir_all(root.join(folder)).unwrap();
    }
    fs::copy(&busybox, root.join("bin/busybox")).unwrap();
    let applets = std::process::Command::new(&busybox).arg("--list").output().unwrap().stdout;
    for applet in String::from_utf8(applets).unwrap().lines().filter(|it| *it != "busybox") {
        symlink("busybox", root.join("bin").join(applet)).unwrap();
    }
    for (file, text) in [
        ("etc/passwd", "root:x:0:0::/root:/bin/sh\n"),
        ("etc/group", "root:x:0:\n"),
        ("opt/kept/a", "a"),
        ("opt/kept/b", "b"),
        ("opt/gone/c", "c"),
    ] {
        fs::write(root.join(file), text).unwrap();
    }
    hand_over(root).unwrap();
    Ok(())
}
