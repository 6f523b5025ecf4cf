use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs};

use sandtable_container::{Containers, Spec};
use sandtable_guest::Status;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::fixture::{Host, LIMITS, Sandbox, at, eventually, sh, state};

/// Returns the folders of a container's cgroup, and those of its processes in `/proc`.
fn traces(folder: &Path, id: &str) -> Vec<PathBuf> {
    let record = fs::read(state(folder).join(format!("{id}.container/record.json"))).unwrap();
    let record: serde_json::Value = serde_json::from_slice(&record).unwrap();
    let cgroups = record["cgroup"].as_object().unwrap().values();
    let mut paths: Vec<PathBuf> = cgroups.map(|it| it["path"].as_str().unwrap().into()).collect();
    let processes = fs::read_to_string(paths[0].join("cgroup.procs")).unwrap();
    paths.extend(processes.lines().map(|pid| format!("/proc/{pid}/ns/mnt").into()));
    paths
}

async fn assert_nothing_is_left(folder: &Path, traces: Vec<PathBuf>) {
    assert_eq!(state(folder).read_dir().unwrap().count(), 0);
    eventually(async || traces.iter().all(|it| it.read_link().is_err() && !it.is_dir())).await;
    assert!(!fs::read_to_string("/proc/mounts").unwrap().contains(folder.to_str().unwrap()));
}

#[tokio::test]
async fn all_containers_together_have_the_weight_of_one_cgroup() {
    let host = host!();
    let _both = (host.start("a").await, host.start("b").await);
    let [a, b] = ["a", "b"].map(|id| traces(host.folder.path(), id).swap_remove(0));
    assert!(a != b && a.parent() == b.parent());
    // Had this process been in their parent, each of them would weigh as much as it does.
    assert_eq!(fs::read_to_string(a.with_file_name("cgroup.procs")).unwrap(), "");
}

#[tokio::test]
async fn a_frozen_container_stands_still_and_a_destroyed_one_leaves_nothing() {
    let host = host!();
    let sandbox = host.start("a").await;
    sandbox.sh("setsid sh -c 'while :; do :; done' &").await;
    sandbox.0.freeze().await.unwrap();
    let cpu = || sandbox.0.usage().unwrap().cpu;
    tokio::time::sleep(Duration::from_millis(100)).await;
    let before = cpu();
    tokio::time::sleep(Duration::from_millis(200)).await;
    assert_eq!((cpu(), sandbox.0.is_frozen()), (before, true));
    sandbox.0.thaw().await.unwrap();
    eventually(async || cpu() > before + Duration::from_millis(20)).await;

    sandbox.0.freeze().await.unwrap();
    let mut traces = traces(host.folder.path(), "a");
    let warden = fs::read_to_string(state(host.folder.path()).join("a.container/warden")).unwrap();
    traces.push(Path::new("/proc").join(warden));
    sandbox.0.destroy().await.unwrap();
    sandbox.0.wait().await;
    assert_nothing_is_left(host.folder.path(), traces).await;
}

#[tokio::test]
async fn a_refused_container_leaves_nothing_and_harms_no_other() {
    let host = host!();
    let sandbox = host.start("a").await;
    let missing = Spec { lowers: vec![host.folder.path().join("missing")], ..host.spec("b") };
    // `bwrap` itself fails here, since it cannot mount on a file.
    let unfit = host.folder.path().join("unfit");
    fs::create_dir(&unfit).and_then(|()| fs::write(unfit.join("proc"), "")).unwrap();
    sandtable_container::hand_over(&unfit).unwrap();
    let unfit = Spec { lowers: vec![unfit], ..host.spec("b") };
    for (spec, why) in [
        (host.spec("a"), "exists"),
        (host.spec("../b"), "letters"),
        (missing, "missing"),
        (unfit, "proc"),
    ] {
        let error = host.containers.create(spec).await.err().unwrap();
        assert!(error.to_string().contains(why), "{error}");
    }
    assert!(Containers::open(&state(host.folder.path())).is_err());
    assert_eq!(sandbox.sh("echo alive").await, "alive\n");
    sandbox.end().await;
    assert_nothing_is_left(host.folder.path(), Vec::new()).await;
}

#[tokio::test]
async fn a_snapshot_has_the_changes_and_deletions_and_follows_no_link() {
    let host = host!();
    let parent = host.start("a").await;
    let layer = host.folder.path().join("snapshot");
    let outside = host.folder.path().join("layer/opt");
    parent
        .sh("cd /opt; rm kept/a; rm -r gone; mkdir gone; echo new > gone/d; ln gone/d same")
        .await;
    parent
        .sh(&format!("ln -s {} /link; echo secret > /locked; chmod 0 /locked", outside.display()))
        .await;
    let metadata = vec![("key".to_owned(), "value".to_owned())];
    let upload = parent.call().await.write(at("/tagged"), metadata.clone()).await.unwrap();
    upload.finish().await.unwrap();
    parent.0.snapshot(&layer, &[]).await.unwrap();
    parent.sh("touch /opt/later").await;
    parent.end().await;
    assert_eq!(layer.join("link").read_link().unwrap(), outside);

    let mut spec = host.spec("b");
    spec.lowers.push(layer);
    let child = host.start_as(spec).await;
    let files =
        child.sh("cd /opt; find . -type f | sort; chmod 400 /locked; cat same /locked").await;
    assert_eq!(files, "./gone/d\n./kept/b\n./same\nnew\nsecret\n");
    assert_eq!(child.call().await.stat(at("/tagged")).await.unwrap().metadata, metadata);
    child.end().await;
}

const LINGER: Duration = Duration::from_secs(2);

/// This is the process that [`kill_a_creator`] starts, not a test.
#[tokio::test]
#[ignore = "another test runs it"]
async fn creator() {
    let Some(folder) = env::var_os("CREATOR_FOLDER").map(PathBuf::from) else { return };
    let linger = Duration::from_secs(env::var("CREATOR_LINGER").unwrap().parse().unwrap());
    let (containers, mut held) = (Containers::open(&state(&folder)).unwrap(), Vec::new());
    for (id, linger) in [("frozen", linger), ("running", linger), ("tied", Duration::ZERO)] {
        let spec = Spec::new(id, vec![folder.join("layer")], LIMITS);
        let sandbox =
            Sandbox(containers.create(Spec { linger, note: id.repeat(2), ..spec }).await.unwrap());
        sandbox.start(sh("sleep 1000")).await;
        held.push(sandbox);
    }
    held[0].0.freeze().await.unwrap();
    println!("\nready");
    std::future::pending::<()>().await;
}

/// Kills a process that has made three containers, and returns their traces and the time.
async fn kill_a_creator(folder: &Path, linger: Duration) -> ([Vec<PathBuf>; 3], Instant) {
    let mut creator = tokio::process::Command::new(env::current_exe().unwrap());
    creator.args(["--exact", "lifecycle::creator", "--ignored", "--nocapture"]);
    creator.env("CREATOR_FOLDER", folder).env("CREATOR_LINGER", linger.as_secs().to_string());
    let mut creator =
        creator.stdout(std::process::Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(creator.stdout.take().unwrap()).lines();
    while lines.next_line().await.unwrap().unwrap() != "ready" {}
    let (traces, time) =
        (["frozen", "running", "tied"].map(|id| traces(folder, id)), Instant::now());
    creator.kill().await.unwrap();
    (traces, time)
}

fn has_ended(traces: &[PathBuf]) -> bool {
    traces.iter().all(|it| it.read_link().is_err())
}

#[tokio::test]
async fn containers_are_adopted_after_their_creator_is_killed() {
    let Host { containers, folder } = host!();
    drop(containers);
    let (traces, _) = kill_a_creator(folder.path(), Duration::from_secs(120)).await;
    eventually(async || has_ended(&traces[2])).await;
    let adopted = Containers::open(&state(folder.path())).unwrap().adopt().await.unwrap();
    let found: Vec<_> = adopted.iter().map(|it| (it.id(), it.note(), it.is_frozen())).collect();
    assert_eq!(found, [("frozen", "frozenfrozen", true), ("running", "runningrunning", false)]);
    for sandbox in adopted.into_iter().map(Sandbox) {
        sandbox.0.thaw().await.unwrap();
        assert_eq!(sandbox.call().await.processes().await.unwrap().len(), 1);
        assert_eq!(sandbox.run(sh("exit 7")).await.1, Status::Code(7));
        sandbox.0.snapshot(&folder.path().join(sandbox.0.id()), &[]).await.unwrap();
        sandbox.end().await;
    }
    assert_nothing_is_left(folder.path(), traces.concat()).await;
}

#[tokio::test]
async fn abandoned_containers_end_after_their_linger_even_when_frozen() {
    let Host { containers, folder } = host!();
    drop(containers);
    let (traces, killed) = kill_a_creator(folder.path(), LINGER).await;
    eventually(async || has_ended(&traces[0]) || has_ended(&traces[1])).await;
    assert!(killed.elapsed() >= LINGER);
    eventually(async || has_ended(&traces.concat())).await;
    assert!(Containers::open(&state(folder.path())).unwrap().adopt().await.unwrap().is_empty());
    assert_nothing_is_left(folder.path(), traces.concat()).await;
}
