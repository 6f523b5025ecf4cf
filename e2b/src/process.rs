//! The messages of `envd`'s service `process.Process`, in the JSON form of Protocol Buffers. That
//! form leaves out a field which has its default.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::connect::Base64;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StartRequest {
    pub process: ProcessConfig,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pty: Option<Pty>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdin: Option<bool>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessConfig {
    pub cmd: String,
    pub args: Vec<String>,
    pub envs: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Pty {
    pub size: PtySize,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PtySize {
    pub cols: u16,
    pub rows: u16,
}

/// A request that changes the size of a process's terminal.
#[derive(Clone, Debug, Deserialize)]
pub struct UpdateRequest {
    pub process: ProcessSelector,
    pub pty: Option<Pty>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct SendInputRequest {
    pub process: ProcessSelector,
    pub input: ProcessInput,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProcessInput {
    Stdin(Base64),
    Pty(Base64),
}

/// A request to connect to a process, to signal it, or to close its input.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessRequest {
    pub process: ProcessSelector,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signal: Option<Signal>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProcessSelector {
    Pid(u32),
    Tag(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Signal {
    #[serde(rename = "SIGNAL_SIGTERM")]
    Term,
    #[serde(rename = "SIGNAL_SIGKILL")]
    Kill,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ListResponse {
    pub processes: Vec<ProcessInfo>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessInfo {
    pub config: ProcessConfig,
    pub pid: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
}

/// One message of the stream that answers a start or a connect.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProcessResponse {
    pub event: ProcessEvent,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ProcessEvent {
    Start { pid: u32 },
    Data(Data),
    End(EndEvent),
    Keepalive {},
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Data {
    Stdout(Base64),
    Stderr(Base64),
    Pty(Base64),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EndEvent {
    /// This is -1 if a signal ended the process.
    pub exit_code: i32,
    pub exited: bool,
    pub status: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl ProcessConfig {
    /// Returns how the SDKs run a line of shell.
    pub fn shell(line: &str) -> Self {
        let args = ["-l", "-c", line].map(String::from).into();
        Self { cmd: "/bin/bash".into(), args, ..Self::default() }
    }

    /// Returns the line that a shell is given with `-c`, or else the program and its arguments.
    pub fn line(&self) -> String {
        let takes_a_line = |flag: &str| {
            flag.strip_prefix('-').is_some_and(|it| !it.starts_with('-') && it.ends_with('c'))
        };
        match &self.args[..] {
            [.., flag, line] if self.cmd.ends_with("sh") && takes_a_line(flag) => line.clone(),
            args => [std::slice::from_ref(&self.cmd), args].concat().join(" "),
        }
    }
}
