//! The agent that is the first process of a container or a Linux microVM, and its client.
//!
//! One connection is one [`Call`], over any byte stream. The agent's source is in `agent/`.

mod client;
mod messages;
mod wire;

pub use client::{Accept, Call, Download, Keep, Listing, Process, Upload, Watch};
pub use messages::{
    Change, ChangeKind, Command, Configuration, Entry, Error, ErrorKind, Exit, FileKind, Location,
    Output, PROXY_ADDRESS, Pairs, ProcessInfo, PtySize, Result, Selector, Status, Usage,
};

/// Returns the agent as a static program, or why this build has none and what to do about that.
pub fn agent() -> std::result::Result<&'static [u8], &'static str> {
    option_env!("AGENT_MISSING").map_or(Ok(include_bytes!(concat!(env!("OUT_DIR"), "/agent"))), Err)
}
