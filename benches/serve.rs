//! `sim serve` beside an empty `axum` handler, under one load generator on the same machine: how many
//! sandboxes a second it creates and kills, what it adds to a create, and the memory of 380,000.

use std::error::Error;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use axum::http::StatusCode;
use axum::routing::{delete, post};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::Instant;

type Fallible<T> = Result<T, Box<dyn Error + Send + Sync>>;

/// The 160 nodes of the preset. Creates and stops are free, so that all time is the server's own.
const SCENARIO: &str = "extends = 'dsec'\nbackends.container = { create = {}, stop = {} }";
const CREATE: &str = r#"{"templateID":"containers","timeout":3600,"metadata":{"job":"benchmark"}}"#;
const CONNECTIONS: u32 = 64;
const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_secs(3);
const RATE: u32 = 5_000;
const ALIVE: u32 = 380_000;

struct Server {
    process: Child,
    address: String,
    key: String,
    _folder: tempfile::TempDir,
}

struct Connection {
    stream: TcpStream,
    headers: String,
    received: Vec<u8>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Fallible<()> {
    if std::env::args().any(|word| word == "empty") {
        return serve_nothing().await;
    }
    let (mut pairs, mut p99) = ([vec![], vec![]], [vec![], vec![]]);
    for side in [0, 1].repeat(ROUNDS) {
        let server = Server::start(side == 0)?;
        pairs[side].push(pairs_a_second(&server).await?);
        p99[side].push(p99_of_creates(&server).await?.as_secs_f64() * 1e3);
    }
    let mut resident = [vec![], vec![]];
    for (side, peaks) in resident.iter_mut().enumerate() {
        peaks.push(peak_mebibytes(&Server::start(side == 0)?).await?);
    }
    println!("{:44}{:>24}{:>24}{:>8}", "median (range)", "sim serve", "empty handler", "ratio");
    for (what, digits, sides) in [
        ("create-and-kill pairs a second", 0, pairs),
        ("p99 of a create at 5,000 a second, ms", 2, p99),
        ("peak memory with 380,000 alive, MiB", 0, resident),
    ] {
        let [(ours, ours_shown), (empty, empty_shown)] = sides.map(|mut values| {
            values.sort_by(f64::total_cmp);
            let [low, median, high] = [0, values.len() / 2, values.len() - 1].map(|at| values[at]);
            (median, format!("{median:.digits$} ({low:.digits$} to {high:.digits$})"))
        });
        println!("{what:44}{ours_shown:>24}{empty_shown:>24}{:>8.2}", ours / empty);
    }
    Ok(())
}

async fn pairs_a_second(server: &Server) -> Fallible<f64> {
    let began = Instant::now();
    let counts = server.on_each_connection(move |_, mut connection| async move {
        let mut pairs = 0.0;
        while began.elapsed() < ROUND {
            let id = connection.create().await?;
            connection.call(&format!("DELETE /sandboxes/{id}"), "", 204).await?;
            pairs += 1.0;
        }
        Ok(pairs)
    });
    Ok(counts.await?.into_iter().sum::<f64>() / began.elapsed().as_secs_f64())
}

/// Each create counts from when it was due, so one that stalls cannot hide those behind it. The
/// generator's timer ticks once a millisecond, and both sides pay for that.
async fn p99_of_creates(server: &Server) -> Fallible<Duration> {
    let began = Instant::now() + Duration::from_millis(100);
    let times = server.on_each_connection(move |number, mut connection| async move {
        let mut times = Vec::new();
        for turn in (number..RATE * ROUND.as_secs() as u32).step_by(CONNECTIONS as usize) {
            let due = began + Duration::from_secs(1) * turn / RATE;
            tokio::time::sleep_until(due).await;
            connection.create().await?;
            times.push(due.elapsed());
        }
        Ok(times)
    });
    let mut times = times.await?.concat();
    times.sort();
    Ok(times[times.len() * 99 / 100])
}

async fn peak_mebibytes(server: &Server) -> Fallible<f64> {
    let created = server.on_each_connection(|number, mut connection| async move {
        for _ in (number..ALIVE).step_by(CONNECTIONS as usize) {
            connection.create().await?;
        }
        Ok(())
    });
    created.await?;
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.process.id()))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(peak.ok_or("the kernel gives no peak")?.trim().parse::<f64>()? / 1024.0)
}

/// Answers the same two routes with constants, on one thread as `sim serve` does on two cores.
async fn serve_nothing() -> Fallible<()> {
    let router = axum::Router::new()
        .route(
            "/v2/sandboxes",
            post(async |_: String| (StatusCode::CREATED, r#"{"sandboxID":"0"}"#)),
        )
        .route("/sandboxes/{id}", delete(async || StatusCode::NO_CONTENT));
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("E2B_API_URL=http://{}\nready", listener.local_addr()?);
    loop {
        let (stream, service) =
            (listener.accept().await?.0, TowerToHyperService::new(router.clone()));
        stream.set_nodelay(true)?;
        tokio::spawn(
            hyper::server::conn::http1::Builder::new()
                .serve_connection(TokioIo::new(stream), service),
        );
    }
}

impl Server {
    fn start(is_ours: bool) -> Fallible<Self> {
        let folder = tempfile::tempdir()?;
        std::fs::write(folder.path().join("s.toml"), SCENARIO)?;
        let (program, words) = match is_ours {
            true => (env!("CARGO_BIN_EXE_sim").into(), "serve s.toml --listen 127.0.0.1:0"),
            false => (std::env::current_exe()?, "empty"),
        };
        let mut command = Command::new(program);
        command
            .args(words.split(' '))
            .current_dir(&folder)
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut process = command.spawn()?;
        let lines = BufReader::new(process.stdout.as_mut().ok_or("no output")?)
            .lines()
            .map_while(Result::ok);
        let said: Vec<_> = lines.take_while(|line| line != "ready").collect();
        let value =
            |name| said.iter().find_map(|line| line.strip_prefix(name)).unwrap_or("-").into();
        Ok(Self {
            process,
            address: value("E2B_API_URL=http://"),
            key: value("E2B_API_KEY="),
            _folder: folder,
        })
    }

    async fn on_each_connection<
        T: Send + 'static,
        F: Future<Output = Fallible<T>> + Send + 'static,
    >(
        &self,
        work: impl Fn(u32, Connection) -> F,
    ) -> Fallible<Vec<T>> {
        let mut tasks = JoinSet::new();
        for number in 0..CONNECTIONS {
            let stream = TcpStream::connect(&self.address).await?;
            stream.set_nodelay(true)?;
            let headers = format!("host: {}\r\nx-api-key: {}\r\n", self.address, self.key);
            tasks.spawn(work(number, Connection { stream, headers, received: Vec::new() }));
        }
        tasks.join_all().await.into_iter().collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

impl Connection {
    /// Creates a sandbox, and returns its id.
    async fn create(&mut self) -> Fallible<String> {
        #[derive(serde::Deserialize)]
        struct Created {
            #[serde(rename = "sandboxID")]
            id: String,
        }
        Ok(serde_json::from_slice::<Created>(self.call("POST /v2/sandboxes", CREATE, 201).await?)?
            .id)
    }

    /// Makes a request that must get `status`, and returns the reply's body. A whole HTTP client
    /// would take more of the two cores than the server does.
    async fn call(&mut self, line: &str, body: &str, status: u16) -> Fallible<&[u8]> {
        let request = format!(
            "{line} HTTP/1.1\r\n{}content-length: {}\r\n\r\n{body}",
            self.headers,
            body.len()
        );
        self.stream.write_all(request.as_bytes()).await?;
        self.received.clear();
        self.received.reserve(1024);
        while self.stream.read_buf(&mut self.received).await? > 0 {
            let mut headers = [httparse::EMPTY_HEADER; 8];
            let mut reply = httparse::Response::new(&mut headers);
            let httparse::Status::Complete(start) = reply.parse(&self.received)? else { continue };
            let length = reply.headers.iter().find(|header| header.name == "content-length");
            let length: usize =
                str::from_utf8(length.map_or(b"0", |header| header.value))?.parse()?;
            if reply.code != Some(status) {
                return Err(String::from_utf8_lossy(&self.received).into());
            } else if self.received.len() >= start + length {
                return Ok(&self.received[start..]);
            }
        }
        Err("the server hung up".into())
    }
}
