//! The routes of `envd` for files.

pub fn routes() -> axum::Router<super::Shared> {
    axum::Router::new()
}
