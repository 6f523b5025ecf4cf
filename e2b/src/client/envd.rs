//! The client's calls to the processes of a sandbox.

use std::time::Duration;

use bytes::BytesMut;
use http_body_util::BodyExt;
use hyper::Request;
use hyper::body::Incoming;
use hyper::header::CONTENT_TYPE;

use super::transport::root_cause;
use super::{Client, Failure, LARGEST_REPLY, QUICK, json, parse, whole_body, within};
use crate::connect::{self, Envelope, STREAM_TYPE};
use crate::process::*;
use crate::sandboxes::Sandbox;
use crate::{ACCESS_TOKEN, ENVD_PORT, SANDBOX_ID, SANDBOX_PORT};

/// `envd` is asked for a sign of life every so many seconds, and may miss three in a row.
const KEEPALIVE_S: u64 = 30;
const SILENCE: Duration = Duration::from_secs(4 * KEEPALIVE_S);

/// The events of a command. Dropping it leaves the command running.
pub struct Events<'a> {
    client: &'a Client,
    sandbox: &'a Sandbox,
    body: Incoming,
    received: BytesMut,
}

impl Client {
    /// Starts a line of shell.
    pub async fn start<'a>(
        &'a self,
        sandbox: &'a Sandbox,
        line: &str,
    ) -> Result<Events<'a>, Failure> {
        let process = ProcessConfig::shell(line);
        let start = StartRequest { process, stdin: Some(false), ..StartRequest::default() };
        let body = self.call_envd(sandbox, "Start", STREAM_TYPE, connect::message(&start)).await?;
        Ok(Events { client: self, sandbox, body, received: BytesMut::new() })
    }

    pub async fn kill_process(&self, sandbox: &Sandbox, pid: u32) -> Result<(), Failure> {
        let kill =
            ProcessRequest { process: ProcessSelector::Pid(pid), signal: Some(Signal::Kill) };
        self.call_envd(sandbox, "SendSignal", "application/json", json(&kill)).await.map(drop)
    }

    async fn call_envd(
        &self,
        sandbox: &Sandbox,
        method: &str,
        kind: &str,
        body: bytes::Bytes,
    ) -> Result<Incoming, Failure> {
        let (id, token) = (&sandbox.sandbox_id, sandbox.envd_access_token.as_deref());
        let address = self.addresses.of_sandbox(id, sandbox.domain.as_deref(), ENVD_PORT);
        let uri = address.and_then(|it| it.join(&format!("/process.Process/{method}")));
        let unusable = || Failure::Garbled("a sandbox's id, domain or token cannot be used".into());
        let request = Request::post(uri.ok_or_else(unusable)?)
            .header(CONTENT_TYPE, kind)
            .header("connect-protocol-version", 1)
            .header("keepalive-ping-interval", KEEPALIVE_S)
            .header(SANDBOX_ID, id)
            .header(SANDBOX_PORT, ENVD_PORT);
        let request =
            token.iter().fold(request, |request, token| request.header(ACCESS_TOKEN, *token));
        let request = request.body(whole_body(body)).map_err(|_| unusable())?;
        Ok(within(QUICK, self.send(request, token)).await?.into_body())
    }
}

impl Events<'_> {
    /// Waits for the next event. The last is [`ProcessEvent::End`], and a stream without it fails.
    pub async fn next(&mut self) -> Result<ProcessEvent, Failure> {
        let Self { client, sandbox, body, received } = self;
        let hide = |text: String| client.hide(&text, sandbox.envd_access_token.as_deref());
        let cut =
            |why: &str| Failure::Unreachable(format!("the command's stream broke off: {why}"));
        loop {
            match connect::take(received, LARGEST_REPLY)
                .map_err(|it| Failure::Garbled(hide(it.message)))?
            {
                Some(Envelope::Message(json)) => {
                    return parse(&json).map(|it: ProcessResponse| it.event);
                }
                Some(Envelope::End(Some(error))) => return Err(cut(&hide(error.to_string()))),
                Some(Envelope::End(None)) => return Err(cut("it gave no exit status")),
                None => {}
            }
            let frame = within(SILENCE, async { Ok(body.frame().await) }).await?;
            let frame = frame.ok_or_else(|| cut("the service closed it"))?;
            let data = frame.map_err(|cause| cut(&root_cause(&cause)))?.into_data();
            received.extend_from_slice(&data.unwrap_or_default());
        }
    }
}

impl EndEvent {
    /// Returns the status that a shell would give, which is 128 and a signal's number after one.
    pub fn exit_status(&self) -> u8 {
        let signalled = if self.status.contains("terminated") { 128 + 15 } else { 128 + 9 };
        self.exit_code.try_into().unwrap_or(signalled)
    }
}
