//! The processes of a simulated sandbox, which the model's thread keeps.

use std::time::Duration;

use axum::extract::State;
use axum::response::Response;
use axum::routing::post;
use axum::{Json, Router};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use sandtable_e2b::connect::Base64;
use sandtable_e2b::process::*;
use sandtable_guest::Status;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::{end, envelope, no_signal, number, timeout};
use crate::cluster::{Exit, Started};
use crate::http::Shared;
use crate::http::rpc::{self, Call, Failure};
use crate::refusal::Refusal;
use crate::world::World;

pub fn routes() -> Router<Shared> {
    let no_input = || World::Simulated.lacks("process that reads its standard input");
    Router::new()
        .route("/process.Process/Start", post(start))
        .route("/process.Process/Connect", post(attach))
        .route("/process.Process/List", post(list))
        .route("/process.Process/SendSignal", post(signal))
        .route("/process.Process/SendInput", post(async move || Failure(no_input())))
        .route("/process.Process/CloseStdin", post(async move || Failure(no_input())))
        .route("/process.Process/StreamInput", post(async move || rpc::failed_stream(no_input())))
        .route(
            "/process.Process/Update",
            post(async || Failure(World::Simulated.lacks("terminal"))),
        )
}

async fn start(State(service): State<Shared>, call: Call<StartRequest>) -> Response {
    let timeout = timeout(&call);
    let (keepalive, Call { credentials, message, .. }) = (call.keepalive(), call);
    let started = service
        .cluster
        .ask(move |it, responder| it.start(credentials, message, timeout, responder));
    events(started.await, keepalive)
}

async fn attach(State(service): State<Shared>, call: Call<ProcessRequest>) -> Response {
    let (keepalive, Call { credentials, message, .. }) = (call.keepalive(), call);
    let started = service
        .cluster
        .ask(move |it, responder| it.attach(credentials, message.process, responder));
    events(started.await, keepalive)
}

async fn list(
    State(service): State<Shared>,
    call: Call<IgnoredAny>,
) -> Result<Json<ListResponse>, Failure> {
    let processes =
        service.cluster.ask(move |it, responder| it.processes(call.credentials, responder));
    Ok(Json(ListResponse { processes: processes.await? }))
}

async fn signal(
    State(service): State<Shared>,
    call: Call<ProcessRequest>,
) -> Result<Json<Value>, Failure> {
    let Call { credentials, message: ProcessRequest { process, signal }, .. } = call;
    let signal = signal.ok_or_else(no_signal)?;
    service
        .cluster
        .ask(move |it, responder| it.signal(credentials, process, signal, responder))
        .await?;
    Ok(Json(json!({})))
}

/// Returns the stream of a command's events. The command goes on if its client hangs up.
fn events(started: Result<Started, Refusal>, keepalive: Duration) -> Response {
    let Started { pid, exit, .. } = match started {
        Ok(started) => started,
        Err(refusal) => return rpc::failed_stream(refusal),
    };
    let rest = stream::unfold(Some(exit), move |exit| async move {
        let mut exit = exit?;
        Some(match tokio::time::timeout(keepalive, exit.answer()).await {
            Ok(exit) => (ending(exit), None),
            Err(_) => (envelope(ProcessEvent::Keepalive {}), Some(exit)),
        })
    });
    rpc::stream(stream::iter([envelope(ProcessEvent::Start { pid })]).chain(rest))
}

/// Returns a command's output, its end, and the end of its stream.
fn ending(exit: Result<Exit, Refusal>) -> Bytes {
    let (output, status) = match exit {
        Ok(Exit::Exited { code, stdout, stderr }) => ([stdout, stderr], Status::Code(code)),
        Ok(Exit::Signalled(signal)) => (Default::default(), Status::Signal(number(signal))),
        Err(refusal) => return rpc::end(Some(refusal)),
    };
    let output =
        output.into_iter().zip([Data::Stdout, Data::Stderr]).filter(|(text, _)| !text.is_empty());
    let data = output.map(|(text, data)| envelope(ProcessEvent::Data(data(Base64(text.into())))));
    data.chain([end(status)]).collect::<Vec<_>>().concat().into()
}
