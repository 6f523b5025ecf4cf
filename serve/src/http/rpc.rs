//! The server's side of the Connect protocol, in which `envd` takes its calls.

use std::convert::Infallible;
use std::time::Duration;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt};
use sandtable_e2b::connect::{self, ConnectError, Envelope, STREAM_TYPE};
use serde::de::DeserializeOwned;

use super::access::{self, Envd};
use super::{LARGEST_BODY, reply};
use crate::cluster::Credentials;
use crate::refusal::Refusal;

/// A call with one request, which is in an envelope if the reply is a stream.
pub struct Call<T> {
    pub credentials: Credentials,
    pub headers: HeaderMap,
    pub message: T,
}

/// A refusal of a call whose reply is one message.
pub struct Failure(pub Refusal);

/// The protocol's code for each status, and the status with which a plain reply carries that code.
const CODES: [(u16, &str, u16); 12] = [
    (400, "invalid_argument", 400),
    (401, "unauthenticated", 401),
    (403, "permission_denied", 403),
    (404, "not_found", 404),
    (409, "already_exists", 409),
    (413, "resource_exhausted", 429),
    (429, "resource_exhausted", 429),
    (500, "internal", 500),
    (501, "unimplemented", 501),
    (504, "deadline_exceeded", 504),
    (507, "resource_exhausted", 429),
    (502, "unavailable", 503),
];

impl<T: DeserializeOwned, S: Sync + Send> FromRequest<S> for Call<T> {
    type Rejection = Response;

    async fn from_request(request: Request, _: &S) -> Result<Self, Response> {
        let headers = request.headers().clone();
        let kind = access::text(&headers, "content-type").and_then(|it| it.split(';').next());
        let is_stream = match kind.map(str::trim) {
            Some(STREAM_TYPE) => true,
            Some("application/json") => false,
            _ => {
                let refusal =
                    Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "a call must be in JSON");
                return Err(refusal.into_response());
            }
        };
        let read = async {
            let (Envd(credentials), body) = (Envd::of(&headers)?, reply::bytes(request).await?);
            let body = if is_stream { only_message(body)? } else { body };
            Ok((credentials, reply::json(&body)?))
        };
        match read.await {
            Ok((credentials, message)) => Ok(Self { credentials, headers, message }),
            Err(refusal) if is_stream => Err(failed_stream(refusal)),
            Err(refusal) => Err(Failure(refusal).into_response()),
        }
    }
}

impl<T> Call<T> {
    /// Returns the number in a header, if there is one above 0.
    pub fn number(&self, header: &str) -> Option<u64> {
        access::text(&self.headers, header)?.parse().ok().filter(|number| *number > 0)
    }

    /// Returns how often the client wants a sign of life on a silent stream.
    pub fn keepalive(&self) -> Duration {
        Duration::from_secs(self.number("keepalive-ping-interval").unwrap_or(50).min(3600))
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let (status, error) = translate(self.0);
        (status, Json(error)).into_response()
    }
}

/// Returns a reply that is a stream of envelopes, the last of which must come from [`end`].
pub fn stream(envelopes: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    let body = axum::body::Body::from_stream(envelopes.map(Ok::<_, Infallible>));
    ([(CONTENT_TYPE, STREAM_TYPE)], body).into_response()
}

pub fn end(refusal: Option<Refusal>) -> Bytes {
    connect::end(refusal.map(|refusal| translate(refusal).1))
}

pub fn failed_stream(refusal: Refusal) -> Response {
    ([(CONTENT_TYPE, STREAM_TYPE)], end(Some(refusal))).into_response()
}

fn translate(Refusal { status, message }: Refusal) -> (StatusCode, ConnectError) {
    let known = CODES.iter().find(|(own, ..)| status == *own);
    let (_, code, sent) = known.unwrap_or(&CODES[CODES.len() - 1]);
    (StatusCode::from_u16(*sent).unwrap_or(status), ConnectError::new(code, message))
}

fn only_message(body: Bytes) -> Result<Bytes, Refusal> {
    match connect::take(&mut body.into(), LARGEST_BODY) {
        Ok(Some(Envelope::Message(json))) => Ok(json),
        Ok(_) => Err(Refusal::invalid("the body holds no whole message")),
        Err(error) => Err(Refusal::invalid(error.message)),
    }
}
