//! Runs a test in a network namespace of its own, from which no packet can leave.
//!
//! The namespace's interface has the address 203.0.113.1. Local routes make 198.51.100.0/24 and
//! 10.9.0.0/24 lead to the test's own servers too, and those stand for other machines.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, io, thread};

use crate::program::skip;

const INSIDE: &str = "SANDTABLE_TEST_NAMESPACE";
const SETUP: &str = r#"set -e
PATH=$PATH:/usr/sbin:/sbin
ip link set lo up
ip address add 203.0.113.1/32 dev lo
ip route add local 198.51.100.0/24 dev lo
ip route add local 10.9.0.0/24 dev lo
echo 'hosts: files' > nsswitch.conf
printf '%s\n' '198.51.100.1 one.test' '198.51.100.2 two.test' '10.9.0.1 private.test' \
    '127.0.0.1 localhost loopback.test' '203.0.113.1 own.test' > hosts
mount --bind hosts /etc/hosts
mount --bind nsswitch.conf /etc/nsswitch.conf
exec "$@""#;

static ACCEPTED: AtomicUsize = AtomicUsize::new(0);

/// Runs the calling test again in a namespace, where this starts the servers and calls `test`.
/// Port 7 echoes bytes, and port 80 answers a request with that request.
pub fn isolated(test: impl FnOnce()) {
    if env::var_os(INSIDE).is_some() {
        listen(7, |stream| io::copy(&mut &*stream, &mut &*stream).map(drop));
        listen(80, reflect);
        return test();
    }
    let (name, folder) =
        (thread::current().name().unwrap().to_owned(), tempfile::tempdir().unwrap());
    let unshare = || {
        let mut command = Command::new("unshare");
        command.args(["--net", "--mount", "sh", "-c", SETUP, "sh"]).current_dir(&folder);
        command
    };
    if !unshare().arg("true").output().is_ok_and(|it| it.status.success()) {
        return skip(&name, "a network namespace needs root, `unshare` and `ip`");
    }
    let mut again = unshare();
    again.arg(env::current_exe().unwrap()).args(["--exact", &name]).env(INSIDE, "1");
    let output = again.stderr(std::process::Stdio::inherit()).output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
}

/// Returns how many connections have reached the servers.
pub fn accepted() -> usize {
    ACCEPTED.load(Ordering::SeqCst)
}

fn listen(port: u16, serve: fn(&TcpStream) -> io::Result<()>) {
    let listener = TcpListener::bind(("0.0.0.0", port)).unwrap();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            ACCEPTED.fetch_add(1, Ordering::SeqCst);
            thread::spawn(move || serve(&stream));
        }
    });
}

fn reflect(mut stream: &TcpStream) -> io::Result<()> {
    let (mut reader, mut request) = (BufReader::new(stream), String::new());
    while reader.read_line(&mut request)? > 2 {}
    let length = request.lines().find_map(|line| line.strip_prefix("Content-Length: "));
    reader.take(length.map_or(0, |it| it.parse().unwrap())).read_to_string(&mut request)?;
    write!(stream, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{request}", request.len())
}
