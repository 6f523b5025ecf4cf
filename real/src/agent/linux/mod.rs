//! A microVM with a Linux guest: its folder, its devices, and the commands that it runs.
//!
//! The microVM gets two disks and a vsock, and no network device.

mod assets;
mod cgroup;
mod channel;

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use firecracker_rs_sdk::models::{BootSource, Drive, Vsock};
use sandtable_model::units::Bytes;
use tokio::net::{UnixListener, UnixStream};

use super::child::{Child, ProcessError};
use super::firecracker::{self, Firecracker, Size};
use super::guest::Failure;
use super::jail::{Jail, JailerUser, Rootfs};
use super::launcher::Program;
use super::scratch::short_path;
use super::stopwatch::{Reading, Stopwatch};
use crate::frames::{PORT, SHELL, WORK};
use crate::image::{FILES, INITRD, KERNEL, ROOT};
use crate::protocol::{Reason, ShellResult};
pub use assets::GuestAssets;
use cgroup::MemoryCgroup;
use channel::{Broken, Channel, Output};

pub struct Machine {
    folder: PathBuf,
    /// The root folder of Firecracker's process.
    root: File,
    cgroup: Option<MemoryCgroup>,
    /// The vsock's listener. It is dropped once the guest connects, so there is one connection.
    listener: Option<UnixListener>,
    channel: Option<Channel<UnixStream>>,
    /// The exit status of the latest request, once that has arrived.
    status: Option<u8>,
    /// Measures the shell command whose result has not been taken yet.
    stopwatch: Option<Stopwatch>,
}

const API: &str = "api.sock";
const VSOCK: &str = "guest.sock";
const DISK: &str = "scratch.ext4";
/// The kernel's command line. A panic or reboot ends the VM, and absent devices are not probed.
const BOOT_ARGUMENTS: &str = "console=ttyS0 loglevel=1 reboot=k panic=-1 8250.nr_uarts=1 \
    i8042.noaux i8042.nomux i8042.nopnp i8042.dumbkbd";

impl Machine {
    /// Lays out the microVM's files as the jailer expects them, even where no jailer is used.
    pub fn prepare(
        firecracker: &Firecracker,
        assets: &GuestAssets,
        size: Size,
    ) -> io::Result<(Program, Self)> {
        let (base, id) = (firecracker.scratch.guests(), firecracker.scratch.number().to_string());
        let binary = firecracker.binary.canonicalize()?;
        let folder = base.join("jails").join(binary.file_name().unwrap_or_default()).join(&id);
        let root = folder.join("root");
        fs::create_dir_all(&root)?;
        let (cgroup, listener, channel, status, stopwatch) = Default::default();
        let mut machine =
            Self { folder, root: File::open(&root)?, cgroup, listener, channel, status, stopwatch };
        let socket = machine.path(&format!("{VSOCK}_{PORT}"));
        machine.listener = Some(UnixListener::bind(&socket)?);
        assets.disk.write(&root.join(DISK))?;
        let cgroup =
            assets.parent_cgroup.as_ref().map(|it| it.make(&id, assets.max_memory(size.memory)));
        machine.cgroup = cgroup.transpose()?;
        // The jailer copies Firecracker into the jail, under this limit too.
        let mut rootfs = Rootfs::new(&root, assets.disk.size.max(Bytes(binary.metadata()?.len())))?;
        FILES
            .iter()
            .try_for_each(|name| rootfs.bind_mount(&assets.image.join(name), &root.join(name)))?;
        let (mut args, jailer): (Vec<OsString>, _) = match &assets.jailer {
            Some((program, ids)) => {
                let mut args = vec![program.into(), "--exec-file".into(), binary.into()];
                args.extend(["--id", &id, "--chroot-base-dir"].map(Into::into));
                args.extend([base.join("jails").into(), "--".into()]);
                (args, Some(JailerUser { ids: *ids, files: vec![socket, root.join(DISK)] }))
            }
            None => {
                rootfs.bind_mount(&binary, &root.join("firecracker"))?;
                for device in ["dev/kvm", "dev/urandom"] {
                    rootfs.bind_mount(&Path::new("/").join(device), &root.join(device))?;
                }
                (vec!["/firecracker".into()], None)
            }
        };
        args.extend(firecracker::arguments(API));
        let program = Program { args, folder: None, jail: Some(Jail { rootfs, jailer }) };
        Ok((program, machine))
    }

    pub async fn boot(&mut self, child: &mut Child, size: Size) -> Result<(), ProcessError> {
        if let Some(cgroup) = &self.cgroup {
            cgroup.admit(child.id().await?).await?;
        }
        let source = BootSource {
            kernel_image_path: KERNEL.into(),
            boot_args: Some(BOOT_ARGUMENTS.into()),
            initrd_path: Some(INITRD.into()),
        };
        firecracker::boot(child, &self.path(API), size, source, async |api| {
            // The guest tells the drives apart by their order.
            api.put("/drives/image", &drive("image", ROOT, true)).await?;
            api.put("/drives/scratch", &drive("scratch", DISK, false)).await?;
            api.put("/vsock", &Vsock { guest_cid: 3, uds_path: VSOCK.into(), vsock_id: None }).await
        })
        .await?;
        let listener = self.listener.take().ok_or(ProcessError(None))?;
        let connect = async {
            let mut channel = Channel::new(listener.accept().await.map_err(|_| Broken::Closed)?.0);
            channel.greeting().await.map(|()| channel)
        };
        let why = |broken| {
            ProcessError((broken == Broken::Garbled).then(|| "the guest is not ours".into()))
        };
        self.channel = Some(while_alive(child, connect).await.map_err(why)?);
        Ok(())
    }

    /// Queues the fixed work that `word` encodes, which [`Machine::finish`] runs.
    pub fn begin_work(&mut self, word: u64) {
        self.request(WORK, &word.to_le_bytes(), Bytes::ZERO);
    }

    /// Queues a shell command. [`Machine::take_shell_result`] has its result however it ends.
    pub fn begin_shell(&mut self, child: &Child, text: &str, most: Bytes) {
        self.stopwatch = Some(Stopwatch::start(reading(child), child.workers() as u16));
        self.request(SHELL, text.as_bytes(), most);
    }

    pub async fn finish(&mut self, child: &mut Child) -> Result<(), Failure> {
        if self.status.is_none() {
            let channel = self.channel.as_mut().ok_or(Broken::Closed)?;
            let ended = while_alive(child, channel.status()).await;
            self.status = ended.as_ref().ok().copied();
            if channel.is_full {
                let why =
                    "a command failed with its sandbox's disk full; raise the host's `scratch`";
                return Err(Failure(Reason::DiskFull, why.into()));
            }
            // The guest sees a full disk of the host only as I/O errors, which fail its commands.
            if matches!(ended, Ok(1..) | Err(Broken::Closed)) && self.is_out_of_space() {
                let why = "a command failed while the disk of the host's `tmpdir` was full";
                return Err(Failure(Reason::DiskFull, why.into()));
            }
            ended?;
        }
        Ok(())
    }

    /// Stops or restarts the stopwatch, since a pause is no part of a shell command's cost.
    pub fn keep_time(&mut self, runs: bool) {
        self.stopwatch.iter_mut().for_each(|stopwatch| stopwatch.keep_time(runs));
    }

    pub fn take_shell_result(&mut self, child: &Child) -> Option<ShellResult> {
        let cost = self.stopwatch.take()?.stop(reading(child));
        let Output { bytes, tail } = &self.channel.as_ref()?.output;
        let output = String::from_utf8_lossy(tail).into();
        Some(ShellResult { cost, status: self.status, output_bytes: *bytes, output })
    }

    /// Removes the microVM's files off the event loop, since freeing a large disk is slow.
    pub async fn remove(self) {
        let _ = tokio::task::spawn_blocking(|| drop(self)).await;
    }

    fn is_out_of_space(&self) -> bool {
        rustix::fs::fstatvfs(&self.root).is_ok_and(|it| {
            it.f_blocks > 0 && it.f_bavail.saturating_mul(it.f_frsize) < Bytes::MIB.0
        })
    }

    fn request(&mut self, kind: u8, body: &[u8], most: Bytes) {
        self.status = None;
        self.channel.iter_mut().for_each(|channel| channel.request(kind, body, most.0));
    }

    fn path(&self, name: &str) -> PathBuf {
        short_path(&self.root).join(name)
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}

impl From<Broken> for Failure {
    fn from(broken: Broken) -> Self {
        let (reason, why) = match broken {
            Broken::Closed => (Reason::Crashed, "it ended during a command"),
            Broken::Garbled => (Reason::Crashed, "the guest broke the protocol"),
            Broken::Flooded => (Reason::OutputLimit, "a command printed more than `max_output`"),
        };
        Self(reason, why.into())
    }
}

/// Runs `task` unless the process ends first, and keeps its console drained meanwhile.
async fn while_alive<T>(
    child: &mut Child,
    task: impl Future<Output = Result<T, Broken>>,
) -> Result<T, Broken> {
    tokio::select! {
        biased;
        result = task => result,
        () = child.ended() => Err(Broken::Closed),
    }
}

fn drive(id: &str, file: &str, is_read_only: bool) -> Drive {
    Drive {
        drive_id: id.into(),
        path_on_host: file.into(),
        is_read_only,
        is_root_device: false,
        partuuid: None,
        cache_type: None,
        rate_limiter: None,
        io_engine: None,
        socket: None,
    }
}

fn reading(child: &Child) -> Reading {
    Reading { cpu: child.cpu(), delay: child.delay() }
}
