//! A `sim serve` of real sandboxes, as a process of its own.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, ChildStderr, Command, Stdio};

use sandtable_e2b::Client;
use sandtable_e2b::client::{Address, Addresses};

use crate::error::{Error, ErrorKind};

/// Dropping this stops the server, which then destroys its sandboxes.
pub struct Server {
    child: Child,
    said: BufReader<ChildStderr>,
    url: String,
    key: String,
}

impl Server {
    /// Serves the scenario with this `text` on a free port of loopback. `flags` name the world.
    pub fn start(text: &str, flags: &[String], out: &Path) -> Result<Self, Error> {
        let start = || {
            let mut scenario =
                tempfile::Builder::new().prefix("blind-").suffix(".toml").tempfile()?;
            std::io::Write::write_all(&mut scenario, text.as_bytes())?;
            let mut command = Command::new(std::env::current_exe()?);
            command.arg("serve").arg(scenario.path()).args(flags).arg("--out").arg(out);
            // The server ends with `cat`, which ends with its input, even if this process is killed.
            command.args(["--listen", "127.0.0.1:0", "--", "cat"]);
            let command =
                command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
            let mut child = command.spawn()?;
            let mut said = BufReader::new(child.stderr.take().expect("it is piped"));
            let mut opening = String::new();
            while !opening.ends_with("\nready\n") && said.read_line(&mut opening)? > 0 {}
            std::io::Result::Ok((child, said, opening))
        };
        let (child, said, opening) = start().map_err(|cause| failed(&cause.to_string()))?;
        let value =
            |name| opening.lines().find_map(|it| it.strip_prefix(name)).unwrap_or_default().into();
        let server = Self { child, said, url: value("E2B_API_URL="), key: value("E2B_API_KEY=") };
        if server.key.is_empty() { Err(failed(&opening)) } else { Ok(server) }
    }

    pub fn client(&self) -> Result<Client, Error> {
        let api = Address::parse(&self.url).map_err(failed)?;
        let addresses = Addresses { sandboxes: Some(api.clone()), api };
        Client::new(addresses, self.key.clone()).map_err(|failure| failed(&failure.to_string()))
    }

    /// Waits until the server has written its results.
    pub fn stop(mut self) -> Result<(), Error> {
        self.end().map_err(|said| failed(&said))
    }

    fn end(&mut self) -> Result<(), String> {
        drop(self.child.stdin.take());
        let mut said = String::new();
        let status = self.said.read_to_string(&mut said).and_then(|_| self.child.wait());
        if status.map_err(|cause| cause.to_string())?.success() { Ok(()) } else { Err(said) }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

fn failed(said: &str) -> Error {
    let (why, help) = said.rsplit("error: ").next().and_then(|it| it.split_once("= help:")).unzip();
    let why = why.or(said.rsplit("error: ").next()).unwrap_or_default().trim();
    let error = Error::new(ErrorKind::Environment, format!("the server failed: {why}"));
    help.into_iter().fold(error, |error, help| error.help(help.trim()))
}
