//! What a node's agent and a Linux guest say to each other over vsock.
//!
//! A frame is a little-endian `u64`: its kind in the low byte, and a number above. The guest
//! connects, says [`HELLO`], and then answers each request with any [`OUTPUT`] and one [`EXIT`].

/// The host's port.
pub const PORT: u32 = 1;
/// An image holds the guest, so this is also the version of an image's format.
pub const VERSION: u64 = 1;
pub const LONGEST_COMMAND: usize = 64 << 10;
/// The limits of the file `environment` in the RAM disk, which has what commands are run with.
pub const LONGEST_ENVIRONMENT: usize = 64 << 10;
pub const MAX_VARIABLES: usize = 1024;

/// From the guest, with its [`VERSION`].
pub const HELLO: u8 = b'h';
/// From the guest: this many bytes follow, which commands wrote.
pub const OUTPUT: u8 = b'o';
/// From the guest: the request is done, with this exit status.
pub const EXIT: u8 = b'x';
/// From the guest, in place of [`EXIT`]: a command failed with this status, and the scratch disk is full.
pub const FULL: u8 = b'f';
/// To the guest: this many bytes follow, for its shell.
pub const SHELL: u8 = b's';
/// To the guest: eight bytes follow, which ask for work as `work.rs` says.
pub const WORK: u8 = b'w';

pub fn pack(kind: u8, number: u64) -> [u8; 8] {
    (number << 8 | kind as u64).to_le_bytes()
}

pub fn unpack(frame: [u8; 8]) -> (u8, u64) {
    (frame[0], u64::from_le_bytes(frame) >> 8)
}
