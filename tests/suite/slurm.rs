//! A real Slurm of one node, private to one test: its own folder, key, ports and daemons.

use std::fs;
use std::net::{TcpListener, ToSocketAddrs};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::program::skip;

pub struct Slurm {
    /// In the order that they were started.
    daemons: Vec<Child>,
    folder: tempfile::TempDir,
}

impl Slurm {
    /// `None`, after a `skipped:` line, on a machine that cannot run one.
    pub fn start() -> Option<Self> {
        let host = said(Command::new("uname").arg("-n"));
        if let Some(lack) = lack(&host) {
            skip(std::thread::current().name().unwrap_or("a test"), lack);
            return None;
        }
        let mut slurm = Self { daemons: Vec::new(), folder: tempfile::tempdir().unwrap() };
        let key = slurm.path("key");
        let mut secret = [0; 64];
        std::io::Read::read_exact(&mut fs::File::open("/dev/urandom").unwrap(), &mut secret)
            .unwrap();
        fs::write(&key, secret).unwrap();
        fs::set_permissions(&key, fs::Permissions::from_mode(0o600)).unwrap();
        let files = ["key-file=key", "socket=munge", "pid-file=munge.pid", "seed-file=seed"];
        let files = files.map(|flag| flag.replace('=', &format!("={}", slurm.path("").display())));
        let files = files.map(|flag| format!("--{flag}"));
        slurm.spawn("munged", ["--foreground", "--force"].map(String::from).iter().chain(&files));
        slurm.wait_until(|slurm| slurm.path("munge").exists());

        fs::write(slurm.path("slurm.conf"), configuration(&host, slurm.folder.path())).unwrap();
        slurm.spawn("slurmctld", ["-D"]);
        slurm.spawn("slurmd", ["-D", "-N", "node"]);
        slurm.wait_until(|slurm| slurm.ask("sinfo", &["--noheader", "--format=%t"]) == "idle");
        Some(slurm)
    }

    /// Makes `command`, and whatever it starts, use this Slurm and no other.
    pub fn point<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let is_slurms =
            |name: &str| ["SLURM", "SBATCH_", "SRUN_"].iter().any(|s| name.starts_with(s));
        for (name, _) in std::env::vars_os().filter(|(name, _)| is_slurms(&name.to_string_lossy()))
        {
            command.env_remove(name);
        }
        command.env("SLURM_CONF", self.path("slurm.conf"))
    }

    /// What one of Slurm's programs prints, without the blanks around it.
    pub fn ask(&self, program: &str, arguments: &[&str]) -> String {
        said(self.point(Command::new(program).args(arguments)))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn spawn(&mut self, name: &str, arguments: impl IntoIterator<Item: AsRef<std::ffi::OsStr>>) {
        let log = fs::File::options().create(true).append(true).open(self.path("log")).unwrap();
        let mut command = Command::new(daemon(name).unwrap());
        command.args(arguments).stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        self.daemons.push(self.point(&mut command).spawn().unwrap());
    }

    fn wait_until(&mut self, holds: impl Fn(&Self) -> bool) {
        let began = Instant::now();
        while !holds(self) {
            let all_run = self.daemons.iter_mut().all(|it| it.try_wait().unwrap().is_none());
            let log = fs::read_to_string(self.path("log")).unwrap_or_default();
            assert!(all_run && began.elapsed().as_secs() < 60, "Slurm does not start:\n{log}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

impl Drop for Slurm {
    fn drop(&mut self) {
        // A job's processes are no daemon's children, and would outlive them all.
        if self.daemons.len() == 3 {
            self.ask("scancel", &["--partition=all", "--signal=KILL", "--full"]);
            self.ask("scancel", &["--partition=all"]);
            let began = Instant::now();
            while !self.ask("squeue", &["--noheader"]).is_empty() && began.elapsed().as_secs() < 20
            {
                std::thread::sleep(Duration::from_millis(50));
            }
        }
        for daemon in self.daemons.iter_mut().rev() {
            let _ = daemon.kill();
            let _ = daemon.wait();
        }
    }
}

fn lack(host: &str) -> Option<&'static str> {
    let has_clients = Command::new("srun").arg("--usage").output().is_ok();
    // Slurm's daemons listen either everywhere, or at the address of the machine's name.
    let address = (host, 0).to_socket_addrs().ok().and_then(|mut all| all.find(|a| a.is_ipv4()));
    if !has_clients || ["munged", "slurmctld", "slurmd"].iter().any(|name| daemon(name).is_none()) {
        Some("it needs Slurm and MUNGE installed")
    } else if !address.is_some_and(|address| address.ip().is_loopback()) {
        Some("it needs this machine's name to stand for a loopback address")
    } else {
        None
    }
}

fn configuration(host: &str, folder: &Path) -> String {
    let (folder, user) = (folder.display(), said(Command::new("id").arg("-un")));
    let address = (host, 0).to_socket_addrs().unwrap().find(|a| a.is_ipv4()).unwrap().ip();
    let listeners = [(); 2].map(|()| TcpListener::bind((address, 0)).unwrap());
    let [controller, node] = listeners.map(|listener| listener.local_addr().unwrap().port());
    let cpus = said(Command::new("getconf").arg("_NPROCESSORS_ONLN"));
    let memory = 512 * cpus.parse::<u64>().unwrap();
    let host = host.split('.').next().unwrap();
    format!(
        "ClusterName=test
SlurmctldHost={host}({address})
SlurmctldPort={controller}
SlurmdPort={node}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=512
MaxArraySize=3
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
ReturnToService=2
NodeName=node NodeHostname={host} NodeAddr={address} CPUs={cpus} RealMemory={memory}
PartitionName=all Nodes=node Default=YES State=UP
"
    )
}

/// An ordinary user's PATH lacks the folders that daemons are in.
fn daemon(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
    folders.map(|folder| folder.join(name)).find(|path| path.is_file())
}

fn said(command: &mut Command) -> String {
    String::from_utf8_lossy(&command.stdin(Stdio::null()).output().unwrap().stdout).trim().into()
}
