//! The guest agent: the first process of a sandbox, which serves each call on a thread of its own.
//!
//! - `agent container FILTER PROCESSES` serves the listening socket that is its standard input.
//!   Its commands share one id (see [`identity`]), load the seccomp filter in the file descriptor
//!   `FILTER`, and cannot fork once the sandbox has `PROCESSES` threads.
//! - `agent microvm PORT PROCESSES` is a microVM's `init`. It mounts the sandbox's file systems and
//!   serves a [`link`] on that vsock port. Its commands have real users.

mod accounts;
mod activity;
mod boot;
mod changes;
mod configuration;
mod connection;
mod files;
mod identity;
mod keep;
#[path = "../src/link.rs"]
#[allow(dead_code)] // Some of it is the host's.
mod link;
mod machine;
#[path = "../src/messages.rs"]
mod messages;
mod output;
mod ports;
mod processes;
mod sys;
mod thrashing;
mod watch;
#[path = "../src/wire.rs"]
mod wire;
mod work;

use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;
use std::{env, io, thread};

use configuration::Defaults;
use connection::Connection;
use identity::Identity;
use link::{Event, Link, Role};
use machine::Machine;
use messages::{ErrorKind, Reply, Request, Result};

struct Agent {
    defaults: Defaults,
    keepers: keep::Keepers,
    machine: Option<Machine>,
    processes: processes::Processes,
    proxy: ports::Proxy,
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["container", filter, processes] => Ok(serve_container(filter, processes.parse()?)?),
        ["microvm", port, processes] => {
            let Err(why) = serve_microvm(port.parse()?, processes);
            boot::give_up(&why)
        }
        _ => Err("usage: agent container FILTER PROCESSES | agent microvm PORT PROCESSES".into()),
    }
}

fn serve_container(filter: &str, processes: u64) -> io::Result<()> {
    let filter = std::fs::read(format!("/proc/self/fd/{filter}"))?;
    // No command has the capability that a low port would otherwise need.
    std::fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0")?;
    sys::close_inherited()?;
    let listener = io::stdin().as_fd().try_clone_to_owned()?;
    let agent = Agent::start(Identity::shared(filter, processes), None)?;
    thread::Builder::new().spawn(|| agent.keepers.exit_when_abandoned())?;
    accept(&listener, |socket| agent.serve(socket))
}

/// A microVM's root could keep this agent from ending, so its host ends it if it is abandoned.
fn serve_microvm(port: u32, processes: &str) -> io::Result<std::convert::Infallible> {
    let agent = Agent::start(Identity::Real, Some(Machine::boot(processes)?))?;
    thread::Builder::new().spawn(thrashing::guard)?;
    let listener = sys::listen_on_vsock(port);
    let listener = boot::step("listen, which needs vsock and its virtio transport", listener)?;
    let link = Link::new(Role::Guest, |event| {
        if let Event::Opened(stream) = event {
            // Without a thread the stream closes, and the call fails.
            let _ = agent.serve(stream.into());
        }
    })?;
    accept(&listener, |socket| sys::never_block(&socket).map(|()| link.attach(socket)))
}

fn accept(listener: &OwnedFd, take: impl Fn(OwnedFd) -> io::Result<()>) -> ! {
    loop {
        if sys::accept(listener).and_then(&take).is_err() {
            // The sandbox has run out of descriptors, threads or memory, which may pass.
            thread::sleep(Duration::from_millis(10));
        }
    }
}

impl Agent {
    fn start(identity: Identity, machine: Option<Machine>) -> io::Result<&'static Self> {
        sys::become_init()?;
        sys::ask_for_short_slices(true);
        let (defaults, (keepers, processes, proxy)) = (Defaults::new(identity), Default::default());
        let agent: &Self =
            Box::leak(Box::new(Self { defaults, keepers, machine, processes, proxy }));
        thread::Builder::new().spawn(|| agent.processes.reap()).map(|_| agent)
    }

    fn serve(&'static self, socket: OwnedFd) -> io::Result<()> {
        let connection = Connection::new(socket);
        let answer = move || {
            if let Err(error) = self.answer(&connection) {
                let _ = connection.send(Reply::Failed(error));
            }
        };
        thread::Builder::new().spawn(answer).map(drop)
    }

    fn answer(&self, connection: &Connection) -> Result<()> {
        let Self { defaults, keepers, machine, processes, proxy } = self;
        let machine =
            || machine.as_ref().ok_or_else(|| ErrorKind::Invalid.because("it is no microVM"));
        let done = |()| Reply::Done;
        let last = match connection.receive()? {
            Request::Keep(linger) => return keepers.keep(connection, linger),
            Request::Configure(configuration) => defaults.configure(configuration).map(done),
            Request::Start(command) => return processes.start(command, defaults, connection),
            Request::Attach(process) => return processes.find(&process)?.attach(connection),
            Request::Processes => {
                let mut all = processes.list().into_iter();
                all.try_for_each(|it| connection.send(Reply::Process(it))).map(done)
            }
            Request::Signal(process, signal) => processes.signal(&process, signal).map(done),
            Request::Input(process) => {
                let input = processes.find(&process).and_then(|process| process.input());
                connection.receive_chunks(input.as_deref().map_err(Clone::clone)).map(done)
            }
            Request::CloseInput(process) => processes.find(&process)?.close_input().map(done),
            Request::Resize(process, size) => processes.find(&process)?.resize(size).map(done),
            Request::Read(file) => defaults.locate(&file)?.read(connection).map(done),
            Request::Write(file, metadata) => {
                defaults.locate(&file)?.write(&metadata, connection).map(Reply::Entry)
            }
            Request::Stat(file) => defaults.locate(&file)?.stat().map(Reply::Entry),
            Request::List(folder, depth) => {
                defaults.locate(&folder)?.list(depth, connection).map(done)
            }
            Request::MakeFolder(path) => defaults.locate(&path)?.make_folder().map(Reply::Entry),
            Request::Move(from, path) => {
                let to = defaults.locate(&messages::Location { path, user: from.user.clone() })?;
                defaults.locate(&from)?.rename(&to).map(Reply::Entry)
            }
            Request::Remove(file) => defaults.locate(&file)?.remove().map(done),
            Request::Watch(folder, is_recursive) => {
                return watch::watch(&defaults.locate(&folder)?, is_recursive, connection);
            }
            Request::Connect(port) => return ports::forward(port, connection),
            Request::Accept => return proxy.accept(connection),
            Request::Freeze => machine()?.freeze().map(done),
            Request::Thaw(seed, now) => machine()?.thaw(&seed, now).map(done),
            Request::Changes => machine()?.send_changes(connection).map(done),
            Request::Usage => Ok(Reply::Usage(sys::disk_usage()?)),
            Request::Work(rounds, threads) => work::on_threads(rounds, threads).map(done),
        };
        connection.send(last?)
    }
}
