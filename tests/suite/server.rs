//! Starts `sim serve` on loopback, calls it over plain HTTP, and stops it as Ctrl-C does.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use bytes::BytesMut;
use sandtable_e2b::connect::{self, Envelope};
use sandtable_e2b::process::{ProcessConfig, StartRequest};
use serde_json::{Value, json};

use crate::program::Desk;

pub struct Server {
    process: Child,
    pub url: String,
    pub key: String,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// The names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Server {
    /// Runs `sim serve` with these words on a free port. Its results go to the folder `o`.
    pub fn start(desk: &Desk, words: &str) -> Self {
        Self::of(desk.command(&format!("serve {words} --listen 127.0.0.1:0 --out o")))
    }

    /// Runs a command that serves, and waits until it is ready.
    pub fn of(mut command: Command) -> Self {
        let mut process = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(process.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let said: Vec<_> = lines.take_while(|line| line != "ready").collect();
        let value = |name| said.iter().find_map(|line| line.strip_prefix(name)).map(String::from);
        let Some(url) = value("E2B_API_URL=") else {
            panic!("{}", String::from_utf8_lossy(&process.wait_with_output().unwrap().stderr));
        };
        Self { process, url, key: value("E2B_API_KEY=").unwrap_or_default() }
    }

    /// Sends a request, such as `GET /health`, and leaves the connection open for its reply.
    pub fn send(&self, line: &str, headers: &[(&str, &str)], body: &[u8]) -> TcpStream {
        let address = self.url.strip_prefix("http://").unwrap();
        // HTTP/1.0 has no chunks, and the server closes the connection after the reply.
        let mut head = format!("{line} HTTP/1.0\r\ncontent-length: {}\r\n", body.len());
        let host = (!headers.iter().any(|(name, _)| *name == "host")).then_some(("host", address));
        head.extend(
            headers.iter().chain(&host).map(|(name, value)| format!("{name}: {value}\r\n")),
        );
        let mut stream = TcpStream::connect(address).unwrap();
        // A server may refuse a body before it has read all of it.
        let _ = stream.write_all(&[head.as_bytes(), b"\r\n", body].concat());
        stream
    }

    pub fn request(&self, line: &str, headers: &[(&str, &str)], body: &[u8]) -> Reply {
        Reply::read(self.send(line, headers, body))
    }

    /// Calls the control plane with the printed key.
    pub fn api(&self, line: &str, body: Value) -> Reply {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.request(
            line,
            &[("x-api-key", &self.key), ("content-type", "application/json")],
            body.as_bytes(),
        )
    }

    /// Creates a sandbox that lives for an hour, and returns the reply's body.
    pub fn create(&self, template: &str) -> Value {
        let reply =
            self.api("POST /v2/sandboxes", json!({ "templateID": template, "timeout": 3600 }));
        assert_eq!(reply.status, 201, "{}", reply.text());
        reply.json()
    }

    /// Starts a line of shell in a sandbox, and leaves the connection open for its events.
    pub fn start_command(&self, sandbox: &Value, line: &str, more: &[(&str, &str)]) -> TcpStream {
        let headers = [
            ("e2b-sandbox-id", id(sandbox)),
            ("x-access-token", sandbox["envdAccessToken"].as_str().unwrap()),
            ("content-type", connect::STREAM_TYPE),
        ];
        let request = StartRequest { process: ProcessConfig::shell(line), ..Default::default() };
        self.send(
            "POST /process.Process/Start",
            &[&headers, more].concat(),
            &connect::message(&request),
        )
    }

    /// Runs a line of shell in a sandbox, and returns its [events](Reply::events).
    pub fn run(&self, sandbox: &Value, line: &str) -> Vec<Value> {
        Reply::read(self.start_command(sandbox, line, &[])).events()
    }

    /// Returns a command of `sim` with the printed lines in its environment.
    pub fn client(&self, desk: &Desk, line: &str) -> Command {
        let mut command = desk.command(line);
        command.env("E2B_API_URL", &self.url).env("E2B_SANDBOX_URL", &self.url);
        command.env("E2B_API_KEY", &self.key);
        command
    }

    #[cfg(target_os = "linux")]
    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// Presses Ctrl-C, and returns what the server said on standard error.
    pub fn stop(self) -> String {
        let interrupt = format!("kill -INT {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &interrupt]).status().unwrap().success());
        self.wait()
    }

    /// Waits for the server to end well, and returns what it said on standard error.
    pub fn wait(mut self) -> String {
        let mut said = String::new();
        self.process.stderr.take().unwrap().read_to_string(&mut said).unwrap();
        assert!(self.process.wait().unwrap().success(), "{said}");
        said
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

impl Reply {
    pub fn read(mut stream: TcpStream) -> Self {
        let mut bytes = Vec::new();
        // A connection whose body was refused may be reset after the reply.
        let _ = stream.read_to_end(&mut bytes);
        let end = bytes.windows(4).position(|window| window == b"\r\n\r\n").unwrap();
        let head = String::from_utf8_lossy(&bytes[..end]);
        let headers = head.lines().filter_map(|line| line.split_once(": "));
        Self {
            status: head.split(' ').nth(1).unwrap().parse().unwrap(),
            headers: headers.map(|(name, value)| (name.to_lowercase(), value.into())).collect(),
            body: bytes[end + 4..].into(),
        }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    /// Returns each event of a stream, and last its error, which is null if it ended well.
    pub fn events(&self) -> Vec<Value> {
        let mut rest = BytesMut::from(&self.body[..]);
        let event = |envelope| match envelope {
            Envelope::Message(json) => {
                serde_json::from_slice::<Value>(&json).unwrap()["event"].take()
            }
            Envelope::End(error) => json!(error),
        };
        std::iter::from_fn(|| connect::take(&mut rest, usize::MAX).unwrap()).map(event).collect()
    }
}

pub fn id(sandbox: &Value) -> &str {
    sandbox["sandboxID"].as_str().unwrap()
}
