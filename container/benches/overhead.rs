//! Measures what a container adds to bare `bwrap`, and what the agent adds to a bare process.
//! The two sides take turns, so that a busy host slows both alike.

#![allow(clippy::unwrap_used)]

#[cfg(target_os = "linux")]
#[path = "../tests/suite/fixture.rs"]
#[allow(dead_code)]
mod fixture;

#[cfg(not(target_os = "linux"))]
fn main() {}

#[cfg(target_os = "linux")]
#[tokio::main(flavor = "current_thread")]
async fn main() {
    use std::io::Read;
    use std::process::{Command, Stdio};
    use std::time::{Duration, Instant};

    const ROUNDS: usize = 200;
    let Some(host) = fixture::Host::new().await else { return };
    let layer = host.folder.path().join("layer");
    // The layer is not root's, so root's `bwrap` could not make these in it.
    for folder in ["proc", "dev"] {
        std::fs::create_dir(layer.join(folder)).unwrap();
    }
    let echo = sandtable_guest::Command { argv: vec!["/bin/echo".into()], ..Default::default() };
    let lasting = host.start("lasting").await;
    let mut times: [Vec<Duration>; 5] = Default::default();
    for _ in 0..ROUNDS {
        let mut bwrap = Command::new("bwrap");
        bwrap.args(["--unshare-all", "--unshare-user", "--overlay-src"]).arg(&layer);
        bwrap.args(["--tmp-overlay", "/", "--proc", "/proc", "--dev", "/dev", "/bin/echo"]);
        let start = Instant::now();
        let mut bare = bwrap.stdout(Stdio::piped()).spawn().unwrap();
        bare.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        times[0].push(start.elapsed());
        bare.wait().unwrap();

        let start = Instant::now();
        let sandbox = fixture::Sandbox(host.containers.create(host.spec("new")).await.unwrap());
        sandbox.start(echo.clone()).await.next().await.unwrap();
        times[1].push(start.elapsed());
        let start = Instant::now();
        sandbox.end().await;
        times[4].push(start.elapsed());

        let start = Instant::now();
        assert!(Command::new(layer.join("bin/echo")).output().unwrap().status.success());
        times[2].push(start.elapsed());

        let start = Instant::now();
        lasting.run(echo.clone()).await;
        times[3].push(start.elapsed());
    }
    lasting.end().await;
    times.iter_mut().for_each(|times| times.sort());
    for percentile in [10, 50, 90] {
        let [bwrap, create, process, command, destroy] =
            times.each_ref().map(|times| times[ROUNDS * percentile / 100].as_secs_f64() * 1e3);
        println!(
            "p{percentile}: first output {create:.2} ms, bare {bwrap:.2} ms, ratio {:.2} (goal 1.5); \
             command {command:.2} ms, bare {process:.2} ms, {:+.2} ms (goal 3); destroy {destroy:.2} ms",
            create / bwrap,
            command - process,
        );
    }
}
