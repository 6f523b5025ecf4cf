//! Holds on disk what grows with a trace's rows, so that memory does not.

mod column;
mod scratch;
mod sorter;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use serde::{Deserialize, Serialize};

pub use self::column::{Column, ColumnWriter};
pub use self::scratch::temporary_file;
pub use self::sorter::{Sorted, Sorter};

/// Returns a key under which a sort brings equal names together, in an order that never varies.
pub fn key_of(name: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(name)
}

/// Appends a value's bytes. They never outlive the process, so their layout is no format.
#[inline]
fn encode(value: &impl Serialize, bytes: &mut Vec<u8>) {
    postcard::to_io(value, bytes).expect("a vector takes any value");
}

/// Reads the value with which `bytes` begin, and moves past it.
pub fn decode<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> T {
    let (value, rest) = postcard::take_from_bytes(bytes).expect("this process encoded the value");
    *bytes = rest;
    value
}
