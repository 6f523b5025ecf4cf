//! Reads what users give Sandtable: scenario files and traces.
//!
//! Text is parsed once, here, into the model's types. Every error names the file and the line.

pub mod decimal;
pub mod error;
pub mod quantity;
pub mod run_folder;
pub mod scenario;
pub mod text;
pub mod trace;
