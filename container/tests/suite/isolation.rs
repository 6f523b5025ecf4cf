use std::fs;
use std::net::TcpListener;

use sandtable_guest::{Command, Status};

use crate::fixture::{at, eventually, sh, state};

#[tokio::test]
async fn nothing_of_the_host_or_a_neighbour_is_visible() {
    let host = host!();
    let (sandbox, neighbour) = (host.start("a").await, host.start("b").await);
    neighbour.start(sh("sleep 1000")).await;
    neighbour.sh("touch /tmp/theirs /dev/shm/theirs").await;
    assert_eq!(sandbox.sh("ls /").await, "bin\ndev\netc\nhome\nopt\nproc\nroot\ntmp\n");
    assert_eq!(sandbox.sh("find /tmp /dev/shm -type f").await, "");
    assert_eq!(sandbox.sh("set -- /proc/[0-9]*; echo $#").await, "2\n");
    let variables = sandbox.run(Command { argv: vec!["env".into()], ..sh("") }).await.0;
    let names: Vec<_> = variables.lines().map(|it| it.split_once('=').unwrap().0).collect();
    assert_eq!(names, ["HOME", "LOGNAME", "PATH", "USER"]);
    let known = sandbox.sh("cat /proc/self/mountinfo /proc/self/cgroup /proc/1/cmdline").await;
    assert!(!known.contains(host.folder.path().to_str().unwrap()), "{known}");
    assert!(!known.contains("sandtable-container"), "{known}");
    for kind in ["cgroup", "ipc", "mnt", "net", "pid", "user", "uts"] {
        let link = format!("/proc/self/ns/{kind}");
        let inside = sandbox.sh(&format!("readlink {link}")).await;
        assert_ne!(inside.trim(), fs::read_link(&link).unwrap().to_str().unwrap());
        assert_ne!(inside, neighbour.sh(&format!("readlink {link}")).await);
    }
    let bwrap = fs::read_to_string(state(host.folder.path()).join("a.container/pid")).unwrap();
    let status = fs::read_to_string(format!("/proc/{bwrap}/status")).unwrap();
    let (uid, _) = sandtable_container::owner();
    assert!(uid != 0 && status.contains(&format!("Uid:\t{uid}\t{uid}\t{uid}\t{uid}")), "{status}");
    sandbox.end().await;
    neighbour.end().await;
}

#[tokio::test]
async fn root_has_no_privilege_and_no_hold_on_the_agent() {
    let host = host!();
    let sandbox = host.start("a").await;
    let as_root =
        async |script| sandbox.run(Command { user: Some("root".into()), ..sh(script) }).await;
    let status =
        as_root("grep -E '^(Cap...|NoNewPrivs|Seccomp):' /proc/self/status | cut -f2").await;
    assert_eq!(status.0, "0000000000000000\n".repeat(5) + "1\n2\n");
    for script in [
        "unshare -U true",
        "mount -t tmpfs none /tmp",
        "hostname other",
        "mknod /tmp/null c 1 3",
        "touch /dev/new",
        "cat /proc/1/environ",
        "true < /proc/1/mem",
        "readlink -v /proc/1/fd/0",
        "ls /proc/1/root/",
    ] {
        let (output, status) = as_root(script).await;
        let is_refusal =
            ["not permitted", "denied", "Read-only"].iter().any(|it| output.contains(it));
        assert!(is_refusal && status != Status::Code(0), "{script}: {output}");
    }
    as_root("for signal in $(seq 31); do kill -$signal 1; done; ln -s /proc/1/exe /tmp/link").await;
    assert!(sandbox.call().await.read(at("/tmp/link")).await.is_err());
    assert_eq!(sandbox.sh("echo alive").await, "alive\n");
    sandbox.end().await;
}

#[tokio::test]
async fn only_the_containers_own_listeners_can_be_reached() {
    let host = host!();
    let (sandbox, neighbour) = (host.start("a").await, host.start("b").await);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    neighbour.start(sh(&format!("nc -ll -p {port} -e echo neighbour"))).await;
    eventually(async || neighbour.call().await.connect(port).await.is_ok()).await;
    let connect = format!("nc 127.0.0.1 {port}");
    assert_eq!(neighbour.sh(&connect).await, "neighbour\n");
    assert!(sandbox.run(sh(&connect)).await.0.contains("refused"));
    assert_eq!(sandbox.sh("ip -o link show up | cut -d: -f2; ip route").await, " lo\n");
    sandbox.end().await;
    neighbour.end().await;
}
