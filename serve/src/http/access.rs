//! Who is calling: a project with its key, or a client of one sandbox with that sandbox's token.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use sandtable_e2b::{ACCESS_TOKEN, API_KEY, ENVD_PORT, SANDBOX_ID, SANDBOX_PORT};

use super::Shared;
use crate::cluster::Credentials;
use crate::refusal::Refusal;
use crate::templates::Project;

/// A request to a sandbox's `envd`. The model's thread checks its credentials.
#[derive(Clone, Copy)]
pub struct Envd(pub Credentials);

impl FromRequestParts<Shared> for Project {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, service: &Shared) -> Result<Self, Refusal> {
        let project = text(&parts.headers, API_KEY).and_then(|key| service.keys.identify(key));
        project.ok_or_else(|| {
            Refusal::new(StatusCode::UNAUTHORIZED, "the API key is missing or wrong")
        })
    }
}

impl Envd {
    pub fn of(headers: &HeaderMap) -> Result<Self, Refusal> {
        if text(headers, SANDBOX_PORT).is_some_and(|port| port.parse() != Ok(ENVD_PORT)) {
            return Err(Refusal::unsupported("program that listens on a port"));
        }
        let missing = || Refusal::invalid("the header `E2b-Sandbox-Id` is missing");
        let id = text(headers, SANDBOX_ID).ok_or_else(missing)?;
        Ok(Self(Credentials::new(id, text(headers, ACCESS_TOKEN).unwrap_or_default())))
    }
}

/// Returns a header's value, if it is text.
pub fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
