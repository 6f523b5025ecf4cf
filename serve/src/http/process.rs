//! The routes of `envd`'s service for processes.

use std::time::Duration;

use axum::extract::State;
use axum::response::Response;
use axum::routing::post;
use axum::{Json, Router};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use sandtable_e2b::connect::{self, Base64};
use sandtable_e2b::process::*;
use sandtable_model::units::Span;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::Shared;
use super::rpc::{self, Call, Failure};
use crate::cluster::{Exit, Started};
use crate::refusal::Refusal;

pub fn routes() -> Router<Shared> {
    let no_input = || Refusal::unsupported("process that reads its standard input");
    Router::new()
        .route("/process.Process/Start", post(start))
        .route("/process.Process/Connect", post(attach))
        .route("/process.Process/List", post(list))
        .route("/process.Process/SendSignal", post(signal))
        .route("/process.Process/SendInput", post(async move || Failure(no_input())))
        .route("/process.Process/CloseStdin", post(async move || Failure(no_input())))
        .route("/process.Process/StreamInput", post(async move || rpc::failed_stream(no_input())))
        .route("/process.Process/Update", post(async || Failure(Refusal::unsupported("terminal"))))
}

async fn start(State(service): State<Shared>, call: Call<StartRequest>) -> Response {
    let timeout =
        call.number(connect::TIMEOUT).map(|it| Span(it.saturating_mul(Span::MILLISECOND.0)));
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
    let signal = signal.ok_or_else(|| Refusal::invalid("the request names no signal"))?;
    service
        .cluster
        .ask(move |it, responder| it.signal(credentials, process, signal, responder))
        .await?;
    Ok(Json(json!({})))
}

/// Returns the stream of a command's events. The command goes on if its client hangs up.
fn events(started: Result<Started, Refusal>, keepalive: Duration) -> Response {
    let Started { pid, exit } = match started {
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
    let (output, exit_code, status) = match exit {
        Ok(Exit::Exited { code, stdout, stderr }) => {
            ([stdout, stderr], code.into(), format!("exit status {code}"))
        }
        Ok(Exit::Signalled(Signal::Kill)) => (Default::default(), -1, "signal: killed".into()),
        Ok(Exit::Signalled(Signal::Term)) => (Default::default(), -1, "signal: terminated".into()),
        Err(refusal) => return rpc::end(Some(refusal)),
    };
    let output =
        output.into_iter().zip([Data::Stdout, Data::Stderr]).filter(|(text, _)| !text.is_empty());
    let data = output.map(|(text, data)| ProcessEvent::Data(data(Base64(text.into()))));
    let error = (exit_code != 0).then(|| status.clone());
    let end = ProcessEvent::End(EndEvent { exit_code, exited: exit_code >= 0, status, error });
    data.chain([end]).map(envelope).chain([rpc::end(None)]).collect::<Vec<_>>().concat().into()
}

fn envelope(event: ProcessEvent) -> Bytes {
    connect::message(&ProcessResponse { event })
}
