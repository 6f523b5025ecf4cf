//! Who is calling: a project or the admin with a key, or a client of one sandbox with its token.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sandtable_e2b::{ACCESS_TOKEN, API_KEY, ENVD_PORT, SANDBOX_ID, SANDBOX_PORT};

use super::Shared;
use crate::cluster::Credentials;
use crate::keys::{Key, Keys, Owner};
use crate::refusal::Refusal;
use crate::templates::Project;
use crate::world::World;

pub const ADMIN_TOKEN: &str = "x-admin-token";
/// The header that names the project for which the admin acts.
pub const TEAM: &str = "x-team-id";

/// A request with the admin's key.
pub struct Admin;

/// A request to a sandbox's `envd`. The model's thread checks its credentials.
#[derive(Clone, Copy)]
pub struct Envd(pub Credentials);

impl FromRequestParts<Shared> for Project {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, service: &Shared) -> Result<Self, Refusal> {
        let key = key(parts)?;
        key.project.map_or_else(
            || match (&key.record.owner, text(&parts.headers, TEAM)) {
                (Owner::Admin, Some(team)) => project_named(&service.keys, team),
                (Owner::Admin, None) => Err(Refusal::new(
                    StatusCode::FORBIDDEN,
                    "the admin key has no sandboxes; use a project's key, or name a project in `X-Team-ID`",
                )),
                (project, _) => Err(Refusal::new(
                    StatusCode::UNAUTHORIZED,
                    format!("the key belongs to {project}, which the scenario does not have"),
                )),
            },
            Ok,
        )
    }
}

impl<S: Sync> FromRequestParts<S> for Admin {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        match key(parts)?.record.owner {
            Owner::Admin => Ok(Self),
            Owner::Project(_) => {
                Err(Refusal::new(StatusCode::FORBIDDEN, "this needs the admin key"))
            }
        }
    }
}

impl Envd {
    /// Returns the project whose sandbox a request is for, if it has that sandbox's token.
    pub fn project(headers: &HeaderMap) -> Option<Project> {
        Credentials::new(text(headers, SANDBOX_ID)?, text(headers, ACCESS_TOKEN)?).project()
    }

    pub fn of(headers: &HeaderMap) -> Result<Self, Refusal> {
        // The gate takes such a request to its port, if the sandbox is real.
        if other_port(headers).is_some() {
            return Err(World::Simulated.lacks("program that listens on a port"));
        }
        let missing = || Refusal::invalid("the header `E2b-Sandbox-Id` is missing");
        let id = text(headers, SANDBOX_ID).ok_or_else(missing)?;
        Ok(Self(Credentials::new(id, text(headers, ACCESS_TOKEN).unwrap_or_default())))
    }
}

/// Returns the port of a sandbox that a request names, unless that is `envd`'s.
pub fn other_port(headers: &HeaderMap) -> Option<&str> {
    text(headers, SANDBOX_PORT).filter(|port| port.parse() != Ok(ENVD_PORT))
}

/// Returns the user that a request to `envd` acts as, if it names one.
pub fn user(headers: &HeaderMap) -> Result<Option<String>, Refusal> {
    let basic = text(headers, "authorization").and_then(|it| it.strip_prefix("Basic "));
    let pair = STANDARD.decode(basic.unwrap_or_default());
    let pair = pair.map_err(|_| Refusal::invalid("the header `Authorization` is not Base64"))?;
    Ok(String::from_utf8_lossy(&pair)
        .split(':')
        .next()
        .filter(|it| !it.is_empty())
        .map(String::from))
}

/// Returns whatever a request offers as a key.
pub fn secrets(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let bearer = || {
        let (scheme, token) = text(headers, "authorization")?.split_once(' ')?;
        scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
    };
    let plain = [ADMIN_TOKEN, API_KEY].into_iter().map(|name| text(headers, name));
    plain.chain(std::iter::once_with(bearer)).flatten()
}

/// Returns the key that the gate has recognised.
pub fn key(parts: &Parts) -> Result<&Arc<Key>, Refusal> {
    let missing = || Refusal::new(StatusCode::UNAUTHORIZED, "the API key is missing or wrong");
    parts.extensions.get().ok_or_else(missing)
}

pub fn project_named(keys: &Keys, name: &str) -> Result<Project, Refusal> {
    keys.project(name).ok_or_else(|| {
        let mut refusal = Refusal::not_found(format!("the project `{name:.200}`"));
        refusal.message += &format!("; the scenario has `{:.2000}`", keys.projects().join("`, `"));
        refusal
    })
}

/// Returns a header's value, if it is text.
pub fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}
