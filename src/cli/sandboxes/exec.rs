//! `sim sandboxes exec`.

use std::io::{self, IsTerminal, Write};

use sandtable_e2b::Client;
use sandtable_e2b::process::{Data, ProcessEvent};
use sandtable_e2b::sandboxes::SandboxState;
use serde_json::json;

use crate::cli::service::explain;
use crate::cli::{print, tell};
use crate::error::{Error, ErrorKind};

/// The most bytes of each stream that `--json` gathers.
const LARGEST_OUTPUT: usize = 64 << 20;
/// The status of a program that has written to a closed pipe.
const BROKEN_PIPE: u8 = 128 + 13;

/// One of a command's two streams.
struct Stream {
    /// Where it goes as it comes. Without that it is gathered in `held`.
    out: Option<Box<dyn Write>>,
    is_terminal: bool,
    held: Vec<u8>,
}

/// Runs a command and returns its status. If that ends early, the command is killed.
pub async fn exec(client: &Client, id: &str, words: &[String], as_json: bool) -> Result<u8, Error> {
    let line = match words {
        [line] => line.clone(),
        _ => shlex::try_join(words.iter().map(String::as_str))
            .map_err(|it| Error::input(it.to_string()))?,
    };
    let detail = client.detail(id).await.map_err(explain)?;
    if detail.state == SandboxState::Paused && !detail.lifecycle.is_some_and(|it| it.auto_resume) {
        return Err(Error::input("the sandbox is paused").help("`sim sandboxes resume` wakes it"));
    } else if client.is_simulated() {
        tell("note", &["the sandbox is simulated, so nothing is executed".into()]);
    }
    let mut streams = [Stream::new(io::stdout(), as_json), Stream::new(io::stderr(), as_json)];
    let mut pid = None;
    let follow = async {
        let mut events = client.start(&detail.sandbox, &line).await.map_err(explain)?;
        loop {
            let (at, bytes) = match events.next().await.map_err(explain)? {
                ProcessEvent::Start { pid: started } => {
                    pid = Some(started);
                    continue;
                }
                ProcessEvent::Keepalive {} => continue,
                ProcessEvent::Data(Data::Stdout(bytes) | Data::Pty(bytes)) => (0, bytes),
                ProcessEvent::Data(Data::Stderr(bytes)) => (1, bytes),
                ProcessEvent::End(end) => {
                    pid = None;
                    return Ok(end.exit_status());
                }
            };
            match streams[at].take(&bytes.0) {
                Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => return Ok(BROKEN_PIPE),
                Err(cause) => {
                    return Err(Error::unwritable("the command's output".as_ref(), &cause));
                }
                Ok(()) if streams[at].held.len() > LARGEST_OUTPUT => {
                    return Err(Error::input(
                        "the output is over 64 MiB, which is the limit of --json",
                    ));
                }
                Ok(()) => {}
            }
        }
    };
    let status = tokio::select! {
        biased;
        Ok(()) = tokio::signal::ctrl_c() => Err(Error::new(ErrorKind::Interrupted, "interrupted")),
        status = follow => status,
    };
    if let Some(pid) = pid {
        tokio::select! {
            Ok(()) = tokio::signal::ctrl_c() => {}
            _ = client.kill_process(&detail.sandbox, pid) => {}
        }
    }
    let (status, [stdout, stderr]) =
        (status?, streams.map(|it| String::from_utf8_lossy(&it.held).into_owned()));
    if as_json {
        print(&format!(
            "{:#}\n",
            json!({ "exitCode": status, "stdout": stdout, "stderr": stderr })
        ))?;
    }
    Ok(status)
}

impl Stream {
    fn new(out: impl Write + IsTerminal + 'static, gathers: bool) -> Self {
        let is_terminal = out.is_terminal();
        Self { out: (!gathers).then(|| Box::new(out) as _), is_terminal, held: Vec::new() }
    }

    fn take(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.held.extend(bytes);
        let Some(out) = &mut self.out else { return Ok(()) };
        let shown = match self.is_terminal {
            true => take_text(&mut self.held).into_bytes(),
            false => std::mem::take(&mut self.held),
        };
        out.write_all(&shown).and_then(|()| out.flush())
    }
}

/// Takes text that cannot steer a terminal out of `bytes`, and leaves a character that is not whole.
fn take_text(bytes: &mut Vec<u8>) -> String {
    let unfinished = bytes.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
    let whole: Vec<u8> = bytes.drain(..bytes.len() - unfinished).collect();
    let steers = |it: char| it.is_control() && !matches!(it, '\n' | '\t');
    String::from_utf8_lossy(&whole).replace('\r', "").replace(steers, "\u{fffd}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminal_gets_whole_characters_and_no_escapes() {
        let (mut held, mut shown) = (Vec::new(), String::new());
        for byte in "é\x1b[2J\u{9b}\t語\r\n".bytes() {
            held.push(byte);
            shown += &take_text(&mut held);
        }
        assert_eq!(shown, "é\u{fffd}[2J\u{fffd}\t語\n");
    }
}
