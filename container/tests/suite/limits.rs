use std::time::{Duration, Instant};

use sandtable_container::{Limits, Spec};
use sandtable_guest::{Command, ErrorKind, Selector, Status};

use crate::fixture::{LIMITS, MIB, at, eventually, finish, sh};

#[tokio::test]
async fn a_memory_hog_is_killed_and_the_agent_is_not() {
    let host = host!();
    let sandbox = host.start("a").await;
    let read =
        |megabytes| sh(&format!("exec dd if=/dev/zero of=/dev/null count=1 bs={megabytes}M"));
    assert_eq!(sandbox.run(read(40)).await.1, Status::Code(0));
    assert_eq!(sandbox.run(read(80)).await.1, Status::Signal(9));
    assert_eq!(sandbox.0.usage().unwrap().oom_kills, 1);
    assert_eq!(sandbox.sh("echo alive").await, "alive\n");
    sandbox.end().await;
}

#[tokio::test]
async fn a_full_disk_refuses_writes_until_a_file_is_removed() {
    let host = host!();
    let limits = Limits { disk: 1 << 40, ..LIMITS };
    let (small, large) =
        (host.start("a").await, host.start_as(Spec { limits, ..host.spec("b") }).await);
    for (sandbox, size) in [(small, 8 * MIB), (large, 48 * MIB)] {
        assert!(sandbox.run(sh("cat /dev/zero > /tmp/all")).await.0.contains("No space"));
        assert!(sandbox.run(sh("echo x > /dev/shm/more")).await.0.contains("No space"));
        let usage = sandbox.call().await.usage().await.unwrap();
        assert_eq!((usage.disk_used, usage.disk_total), (size, size));
        assert!(sandbox.0.usage().unwrap().memory >= size);
        assert_eq!(
            sandbox.write("more", &[0; 1 << 20]).await.unwrap_err().kind,
            ErrorKind::NoSpace
        );
        sandbox.sh("rm /tmp/all").await;
        sandbox.write("more", &[0; 1 << 20]).await.unwrap();
        let empty_files = sandbox.run(sh("i=0; while true > /tmp/$i; do i=$((i+1)); done")).await;
        assert!(empty_files.0.contains("No space"), "{empty_files:?}");
        sandbox.end().await;
    }
}

#[tokio::test]
async fn the_forks_of_all_users_together_stop_at_the_limit_and_the_agent_still_answers() {
    let host = host!();
    let (sandbox, neighbour) = (host.start("a").await, host.start("b").await);
    for user in ["user", "root"] {
        let forks = sh("i=0; while [ $i -lt 200 ]; do sleep 1000 & i=$((i+1)); done");
        let (output, _) = sandbox.run(Command { user: Some(user.into()), ..forks }).await;
        assert!(output.contains("can't fork"), "{output}");
    }
    let count = sandbox.sh("set -- /proc/[0-9]*; echo $#").await.trim().parse().unwrap();
    assert!((LIMITS.processes / 2..=LIMITS.processes).contains(&count), "{count}");
    assert_eq!(neighbour.sh("echo $(echo forked)").await, "forked\n");

    neighbour.start(sh("bomb() { while :; do (bomb &); done; }; bomb")).await;
    for _ in 0..20 {
        neighbour.call().await.stat(at("/")).await.unwrap();
    }
    sandbox.end().await;
    neighbour.end().await;
}

#[tokio::test]
async fn endless_output_waits_for_a_slow_listener_and_is_dropped_without_one() {
    let host = host!();
    let sandbox = host.start("a").await;
    // The output is four times the container's memory.
    let stalled = sandbox.start(sh("dd if=/dev/zero bs=1M count=256; touch finished")).await;
    tokio::time::sleep(Duration::from_millis(500)).await;
    assert_eq!(
        sandbox.call().await.stat(at("finished")).await.unwrap_err().kind,
        ErrorKind::NotFound
    );
    drop(stalled);
    eventually(async || sandbox.call().await.stat(at("finished")).await.is_ok()).await;
    assert_eq!(sandbox.0.usage().unwrap().oom_kills, 0);

    let endless = sandbox.start(sh("exec yes")).await;
    sandbox.call().await.signal(Selector::Pid(endless.pid), 9).await.unwrap();
    assert_eq!(finish(endless).await.1, Status::Signal(9));
    sandbox.end().await;
}

#[tokio::test]
async fn a_busy_container_gets_no_more_than_its_quota() {
    let host = host!();
    let start = Instant::now();
    let limits = Limits { millicores: Some(100), ..LIMITS };
    let sandbox = host.start_as(Spec { limits, ..host.spec("a") }).await;
    let before = sandbox.0.usage().unwrap().cpu;
    sandbox.start(sh("while :; do :; done")).await;
    eventually(async || sandbox.0.usage().unwrap().cpu > before + Duration::from_millis(150)).await;
    // The kernel grants 10 ms at the start of each period, and notices an overrun within a tick.
    assert!(start.elapsed() > Duration::from_millis(1200), "{:?}", start.elapsed());
    sandbox.end().await;
}

#[tokio::test]
async fn a_container_starts_on_its_cpus_and_in_its_scheduling_class() {
    let host = host!();
    let cpu = rustix::thread::sched_getcpu();
    let sandbox = host.start_as(Spec { cpu_set: vec![cpu], is_idle: true, ..host.spec("a") }).await;
    let script = "grep Cpus_allowed_list /proc/$$/status | cut -f2; cut -d' ' -f41 /proc/$$/stat";
    assert_eq!(sandbox.sh(script).await, format!("{cpu}\n{}\n", libc::SCHED_IDLE));
    sandbox.end().await;
}
