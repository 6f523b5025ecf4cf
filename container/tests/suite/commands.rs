use std::time::Duration;

use sandtable_guest::{Command, Configuration, ErrorKind, Output, PtySize, Selector, Status};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::fixture::{eventually, finish, sh};

#[tokio::test]
async fn a_command_gives_its_streams_and_its_code() {
    let host = host!();
    let sandbox = host.start("a").await;
    let mut process = sandbox.start(sh("echo out; echo err > /dev/stderr; cat; exit 3")).await;
    let outputs = [process.next().await.unwrap(), process.next().await.unwrap()];
    assert!(outputs.contains(&Output::Stdout(b"out\n".into())), "{outputs:?}");
    assert!(outputs.contains(&Output::Stderr(b"err\n".into())), "{outputs:?}");
    assert_eq!(finish(process).await, (String::new(), Status::Code(3)));
    assert_eq!(sandbox.sh("head -c 3000000 /dev/zero").await.len(), 3_000_000);
    for (command, kind) in [
        (Command::default(), ErrorKind::Invalid),
        (Command { argv: vec!["missing".into()], ..sh("") }, ErrorKind::NotFound),
        (Command { cwd: Some("/missing".into()), ..sh("") }, ErrorKind::Invalid),
        (Command { user: Some("missing".into()), ..sh("") }, ErrorKind::UnknownUser),
    ] {
        assert_eq!(sandbox.call().await.start(command).await.err().unwrap().kind, kind);
    }
    sandbox.end().await;
}

#[tokio::test]
async fn a_command_has_its_user_and_the_configured_defaults() {
    let host = host!();
    let sandbox = host.start("a").await;
    let who = "echo $(whoami) $(id -u) $HOME $PWD; touch f; chown 7:7 f && stat -c %U f";
    assert_eq!(sandbox.sh(who).await, "user 1000 /home/user /home/user\nuser\n");
    let as_root = Command { user: Some("root".into()), ..sh(who) };
    assert_eq!(sandbox.run(as_root).await.0, "root 0 /root /root\nroot\n");

    let pair = |name: &str, value: &str| (name.into(), value.into());
    let configuration = Configuration {
        env: vec![pair("A", "image"), pair("B", "image"), pair("A", "sandbox")],
        workdir: Some("/new/work".into()),
        user: Some("12:34".into()),
        hostname: Some("box".into()),
        accounts: Vec::new(),
    };
    sandbox.call().await.configure(configuration).await.unwrap();
    let script = "echo $A $B $PWD $(id -u) $(id -g) $(hostname) $(hostname -i)";
    let command = Command { env: vec![pair("B", "command")], ..sh(script) };
    assert_eq!(sandbox.run(command).await.0, "sandbox command /new/work 12 34 box 127.0.1.1\n");
    sandbox.end().await;
}

#[tokio::test]
async fn a_process_outlives_its_listeners_and_serves_new_ones() {
    let host = host!();
    let sandbox = host.start("a").await;
    let command = Command { tag: Some("cat".into()), stdin: true, ..sh("cat") };
    let pid = sandbox.start(command.clone()).await.pid;
    let (by_pid, by_tag) = (Selector::Pid(pid), Selector::Tag("cat".into()));
    let listed = sandbox.call().await.processes().await.unwrap();
    assert_eq!(
        listed.into_iter().map(|it| (it.pid, it.command)).collect::<Vec<_>>(),
        [(pid, command)]
    );
    let first = sandbox.call().await.attach(by_pid.clone()).await.unwrap();
    let second = sandbox.call().await.attach(by_tag.clone()).await.unwrap();
    sandbox.call().await.input(by_tag, b"both").await.unwrap();
    sandbox.call().await.close_input(by_pid.clone()).await.unwrap();
    for listener in [first, second] {
        assert_eq!(finish(listener).await, ("both".into(), Status::Code(0)));
    }
    assert_eq!(sandbox.call().await.processes().await.unwrap(), []);
    assert_eq!(
        sandbox.call().await.input(by_pid, b"x").await.unwrap_err().kind,
        ErrorKind::NotFound
    );
    sandbox.end().await;
}

#[tokio::test]
async fn a_signal_reaches_the_whole_group_and_orphans_are_reaped() {
    let host = host!();
    let sandbox = host.start("a").await;
    let mut process = sandbox.start(sh("sleep 1000 & echo $!; wait")).await;
    let Output::Stdout(child) = process.next().await.unwrap() else { panic!() };
    sandbox.call().await.signal(Selector::Pid(process.pid), 15).await.unwrap();
    assert_eq!(finish(process).await.1, Status::Signal(15));
    let is_gone = sh(&format!("test ! -e /proc/{}", String::from_utf8(child).unwrap()));
    eventually(async || sandbox.run(is_gone.clone()).await.1 == Status::Code(0)).await;
    sandbox.end().await;
}

#[tokio::test]
async fn a_command_ends_while_its_background_child_goes_on_writing() {
    let host = host!();
    let sandbox = host.start("a").await;
    let script = "mkfifo go back; (cat go; echo dropped; echo alive > back) & echo done";
    assert_eq!(sandbox.sh(script).await, "done\n");
    assert_eq!(sandbox.sh("echo > go; cat back").await, "alive\n");
    sandbox.end().await;
}

#[tokio::test]
async fn a_terminal_has_its_size_and_its_control_keys() {
    let host = host!();
    let sandbox = host.start("a").await;
    let pty = Some(PtySize { columns: 80, rows: 24 });
    assert_eq!(sandbox.run(Command { pty, ..sh("stty size") }).await.0, "24 80\r\n");
    let process = sandbox.start(Command { pty, ..sh("read x; stty size") }).await;
    let it = Selector::Pid(process.pid);
    sandbox.call().await.resize(it.clone(), PtySize { columns: 100, rows: 50 }).await.unwrap();
    sandbox.call().await.input(it, b"echoed\n").await.unwrap();
    assert_eq!(finish(process).await.0, "echoed\r\n50 100\r\n");
    let process = sandbox.start(Command { pty, argv: vec!["cat".into()], ..sh("") }).await;
    sandbox.call().await.input(Selector::Pid(process.pid), b"\x03").await.unwrap();
    assert_eq!(finish(process).await.1, Status::Signal(2));
    sandbox.end().await;
}

#[tokio::test]
async fn a_port_carries_bytes_both_ways() {
    let host = host!();
    let sandbox = host.start("a").await;
    assert_eq!(sandbox.call().await.connect(80).await.unwrap_err().kind, ErrorKind::Refused);
    sandbox.start(sh("nc -ll -p 80 -e tr a-z A-Z")).await;
    eventually(async || sandbox.call().await.connect(80).await.is_ok()).await;
    let (mut stream, mut answer) = (sandbox.call().await.connect(80).await.unwrap(), String::new());
    stream.write_all(b"hello").await.unwrap();
    stream.shutdown().await.unwrap();
    stream.read_to_string(&mut answer).await.unwrap();
    assert_eq!(answer, "HELLO");
    sandbox.end().await;
}

#[tokio::test]
async fn a_connection_to_the_proxys_address_goes_to_the_host_that_still_waits() {
    let host = host!();
    let sandbox = host.start("a").await;
    let (address, port) = sandtable_guest::PROXY_ADDRESS.split_once(':').unwrap();
    let line = format!("echo out | nc {address} {port}");
    assert!(sandbox.run(sh(&line)).await.0.contains("refused"));
    drop(sandbox.call().await.accept().await.unwrap());
    let pending = sandbox.call().await.accept().await.unwrap();
    let from_outside = sandbox.call().await.connect(port.parse().unwrap()).await;
    assert_eq!(from_outside.unwrap_err().kind, ErrorKind::Refused);

    let process = sandbox.start(sh(&line)).await;
    let (mut stream, mut heard) = (pending.connection().await.unwrap(), String::new());
    stream.read_to_string(&mut heard).await.unwrap();
    stream.write_all(heard.to_uppercase().as_bytes()).await.unwrap();
    drop(stream);
    assert_eq!(finish(process).await, ("OUT\n".into(), Status::Code(0)));
    sandbox.end().await;
}

#[tokio::test]
async fn cpu_time_is_counted_for_a_command_and_for_synthetic_work() {
    let host = host!();
    let sandbox = host.start("a").await;
    let mut process = sandbox.start(sh("ulimit -t 1; while :; do :; done")).await;
    let Output::Exit(exit) = process.next().await.unwrap() else { panic!() };
    let before = sandbox.0.usage().unwrap().cpu;
    assert!(Duration::from_millis(500) < exit.cpu && exit.cpu <= before, "{exit:?} {before:?}");
    if cfg!(target_arch = "x86_64") {
        // A round is a chain of 128 instructions, and no core does more than 8 in a nanosecond.
        sandbox.call().await.work(1_000_000, 2).await.unwrap();
        assert!(sandbox.0.usage().unwrap().cpu - before > Duration::from_millis(2 * 128 / 8));
    }
    sandbox.end().await;
}
