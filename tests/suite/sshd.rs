//! A real `sshd` on loopback with keys of its own, and a line to it that a test can cut.

use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use crate::program::skip;
use crate::real::wait_until;

pub struct Sshd {
    daemon: Child,
    is_cut: Arc<AtomicBool>,
    drops: Arc<AtomicU32>,
    folder: tempfile::TempDir,
}

const SSHD: &str = "/usr/sbin/sshd";

impl Sshd {
    /// The client's configuration knows it as `direct`, as `fragile`, and as `stranger`, whose key
    /// it has never seen.
    pub fn start(test: &str) -> Option<Self> {
        let folder = tempfile::tempdir().unwrap();
        let (path, at) = (|name: &str| folder.path().join(name), folder.path().display());
        let listen = || TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, line) = (listen().local_addr().unwrap().port(), listen());
        let server = format!(
            "ListenAddress 127.0.0.1:{port}\nHostKey {at}/host\nAuthorizedKeysFile {at}/user.pub\n\
             AuthenticationMethods publickey\nStrictModes no\nPidFile none\nPermitUserRC no\nMaxStartups 10:100:10\n\
             SetEnv HOME={at} XDG_CACHE_HOME={at}/cache\n"
        );
        fs::write(path("server"), server).unwrap();
        let works = |command: &mut Command| command.output().is_ok_and(|it| it.status.success());
        let makes = |key| {
            works(Command::new("ssh-keygen").args(["-t", "ed25519", "-N", "", "-f"]).arg(path(key)))
        };
        let sshd = |mode| {
            let mut sshd = Command::new(SSHD);
            sshd.args([mode, "-f"]).arg(path("server"));
            sshd
        };
        if !(makes("host") && makes("user") && works(&mut sshd("-t"))) {
            skip(test, "it needs OpenSSH's client and server, and as root the folder /run/sshd");
            return None;
        }
        let key = fs::read_to_string(path("host.pub")).unwrap();
        fs::write(path("known"), format!("known {key}")).unwrap();
        let client = format!(
            "Host fragile\nPort {}\nHost stranger\nHostKeyAlias unknown\nHost *\nHostName 127.0.0.1\n\
             Port {port}\nHostKeyAlias known\nUserKnownHostsFile {at}/known\nIdentityFile {at}/user\n\
             IdentitiesOnly yes\nIdentityAgent none\n",
            line.local_addr().unwrap().port()
        );
        fs::write(path("client"), client).unwrap();
        let daemon = sshd("-D").stdin(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let sshd = Self { daemon, is_cut: Arc::default(), drops: Arc::default(), folder };
        wait_until("sshd listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        let (is_cut, drops) = (sshd.is_cut.clone(), sshd.drops.clone());
        std::thread::spawn(move || {
            for near in line.incoming().flatten() {
                let less = |left: u32| left.checked_sub(1);
                if drops.fetch_update(Ordering::Relaxed, Ordering::Relaxed, less).is_ok() {
                    continue;
                }
                let far = TcpStream::connect(("127.0.0.1", port)).unwrap();
                relay(near.try_clone().unwrap(), far.try_clone().unwrap(), is_cut.clone());
                relay(far, near, is_cut.clone());
            }
        });
        Some(sshd)
    }

    /// The keys of a hosts file that lead to it by this name.
    pub fn keys(&self, name: &str) -> String {
        format!("ssh = '{name}'\nssh_options = ['-F', '{}']", self.path("client").display())
    }

    /// From now on nothing passes to or from `fragile`, not even a connection's end.
    pub fn cut(&self) {
        self.is_cut.store(true, Ordering::Relaxed);
    }

    /// `fragile` closes the next `count` connections at once, as `MaxStartups` does. Gives how many of
    /// the earlier count were left.
    pub fn drop_connections(&self, count: u32) -> u32 {
        self.drops.swap(count, Ordering::Relaxed)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        // Lets the relays close, and so the processes of their connections end.
        self.is_cut.store(false, Ordering::Relaxed);
        let _ = self.daemon.kill();
        let _ = self.daemon.wait();
    }
}

fn relay(mut from: TcpStream, mut to: TcpStream, is_cut: Arc<AtomicBool>) {
    to.set_nodelay(true).unwrap();
    std::thread::spawn(move || {
        let mut chunk = [0; 1 << 16];
        loop {
            let count = from.read(&mut chunk).unwrap_or(0);
            while is_cut.load(Ordering::Relaxed) {
                std::thread::sleep(std::time::Duration::from_millis(20));
            }
            if count == 0 || to.write_all(&chunk[..count]).is_err() {
                return to.shutdown(Shutdown::Both);
            }
        }
    });
}
