//! The routes of `envd` for files. The model's thread only finds or changes entries: bodies are read,
//! and lists are written, by the handlers.

mod filesystem;
mod transfer;

use std::convert::Infallible;

use axum::Router;
use axum::body::Body;
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::stream;
use jiff::Timestamp;

use super::{Shared, access};
use crate::cluster::Credentials;
use crate::disk::{Disk, User, Writer};
use crate::refusal::Refusal;

pub fn routes() -> Router<Shared> {
    filesystem::routes().merge(transfer::routes())
}

/// One user of one sandbox.
struct Caller {
    service: Shared,
    credentials: Credentials,
    user: User,
}

impl Caller {
    /// The user is the one that is named, or else the one in the header `Authorization`.
    fn new(
        service: Shared,
        credentials: Credentials,
        headers: &HeaderMap,
        name: Option<&str>,
    ) -> Result<Self, Refusal> {
        let basic = access::text(headers, "authorization").and_then(|it| it.strip_prefix("Basic "));
        let pair = STANDARD.decode(basic.unwrap_or_default());
        let pair =
            pair.map_err(|_| Refusal::invalid("the header `Authorization` is not Base64"))?;
        let user = User::parse(name.or(String::from_utf8_lossy(&pair).split(':').next()))?;
        Ok(Self { service, credentials, user })
    }

    /// Runs `work` on the model's thread, if the credentials are right.
    async fn with_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Disk, Writer) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let (credentials, user) = (self.credentials, self.user.clone());
        let done = self.service.cluster.ask(move |cluster, responder| {
            cluster.with_disk(credentials, responder, |disk, budget, capacity| {
                work(disk, Writer { user, now: Timestamp::now(), budget: budget.clone(), capacity })
            });
        });
        done.await
    }
}

/// Returns a reply with a list of JSON between two texts. Each item is written when the client is
/// ready for it, so a long list takes no memory.
fn json_list<T: Send + 'static>(
    [before, after]: [&'static str; 2],
    items: impl Iterator<Item = T> + Send + 'static,
    write: fn(T) -> serde_json::Value,
) -> Response {
    let items = items.enumerate();
    let items =
        items.map(move |(at, it)| format!("{}{}", if at > 0 { "," } else { "" }, write(it)));
    let texts = [before.into()].into_iter().chain(items).chain([after.into()]);
    let body = Body::from_stream(stream::iter(texts.map(Ok::<String, Infallible>)));
    ([(CONTENT_TYPE, "application/json")], body).into_response()
}
