//! Why a call is refused, with the status that makes E2B's SDKs raise the matching exception.

use hyper::StatusCode;
use sandtable_model::api::ApiError;
use sandtable_model::lifecycle::{Outcome, Reason, State};

#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub status: StatusCode,
    pub message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// Says that there is no `what`. The SDKs look for these words.
    pub fn not_found(what: impl std::fmt::Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, format!("{what} was not found"))
    }

    /// Names something of E2B's that a simulated sandbox does not have.
    pub fn unsupported(what: &str) -> Self {
        Self::new(StatusCode::NOT_IMPLEMENTED, format!("a simulated sandbox has no {what}"))
    }

    pub fn stopping() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "the server is stopping")
    }

    /// Says why a sandbox never became ready.
    pub fn of_create(error: ApiError) -> Self {
        let (status, why) = match error {
            ApiError::Rejected(Reason::Quota) => {
                (StatusCode::TOO_MANY_REQUESTS, "the project is at its quota")
            }
            ApiError::Rejected(Reason::RateLimit) => {
                (StatusCode::TOO_MANY_REQUESTS, "the project is over its rate of creates")
            }
            ApiError::Rejected(Reason::TooLarge) => {
                (StatusCode::BAD_REQUEST, "no node could ever hold it")
            }
            ApiError::Rejected(_) => (StatusCode::SERVICE_UNAVAILABLE, "no node had room for it"),
            ApiError::Ended(Outcome::Failed(_) | Outcome::Expired(_)) => {
                (StatusCode::INTERNAL_SERVER_ERROR, "it did not start")
            }
            other => return other.into(),
        };
        Self::new(status, format!("the sandbox was not created: {why} ({})", cause(error)))
    }
}

/// Returns the model's word for why a request failed, as the figures and the trace have it.
pub fn cause(error: ApiError) -> &'static str {
    match error {
        ApiError::Rejected(reason) => reason.name(),
        ApiError::Ended(outcome) => outcome.reason().map_or(outcome.name(), Reason::name),
        _ => sandtable_config::trace::served::ABANDONED,
    }
}

impl From<ApiError> for Refusal {
    fn from(error: ApiError) -> Self {
        match error {
            ApiError::Ended(Outcome::Unfinished) => Self::stopping(),
            ApiError::NotFound | ApiError::InvalidState(State::Stopping) => {
                Self::not_found("the sandbox")
            }
            ApiError::Rejected(_) | ApiError::Ended(_) => {
                Self::new(StatusCode::NOT_FOUND, error.to_string())
            }
            ApiError::InvalidState(_) => Self::new(StatusCode::CONFLICT, "the sandbox is paused"),
            ApiError::Superseded | ApiError::Cancelled => {
                Self::new(StatusCode::CONFLICT, error.to_string())
            }
            ApiError::Incompatible => {
                Self::invalid("a sandbox from a pool has no snapshots or forks")
            }
        }
    }
}
