//! End-to-end tests, in one program so that they link once.
#![allow(clippy::unwrap_used)]

mod cases;
mod determinism;
mod folders;
mod goals;
mod layering;
mod program;
mod properties;
mod replay;
mod scenarios;
mod sharing;
