//! The routes of `envd` for files. Those of a simulated sandbox are entries that the model's thread
//! finds or changes, and those of a real one are its guest agent's. Bodies are read, and lists are
//! written, by the handlers.

mod caller;
mod filesystem;
mod real;
mod signature;
mod transfer;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use serde_json::Value;

use super::Shared;
use crate::refusal::Refusal;

/// Items that arrive one by one, unless a refusal cuts them short.
type Items<'a, T> = BoxStream<'a, Result<T, Refusal>>;
type Chunks<'a> = Items<'a, Bytes>;

pub fn routes() -> Router<Shared> {
    filesystem::routes().merge(transfer::routes())
}

/// Returns a reply with a list of JSON between two texts. Each item is written when the client is
/// ready for it, so a long list takes no memory.
fn json_list(
    [before, after]: [&'static str; 2],
    items: impl Stream<Item = Result<Value, Refusal>> + Send + 'static,
) -> Response {
    let items = items.enumerate();
    let items = items.map(|(at, it)| Ok(format!("{}{}", if at > 0 { "," } else { "" }, it?)));
    let text = |text: &str| stream::iter([Ok(text.to_owned())]);
    let body = body(text(before).chain(items).chain(text(after)).map_ok(Bytes::from));
    ([(CONTENT_TYPE, "application/json")], body).into_response()
}

/// Returns a body that breaks off at a refusal, so that its client cannot take a part for the whole.
fn body(chunks: impl Stream<Item = Result<Bytes, Refusal>> + Send + 'static) -> Body {
    Body::from_stream(chunks.map_err(|refusal| refusal.message))
}
