//! What the agent and its client say to each other. Both compile this file.
//!
//! A connection carries one [`Request`] and its replies. Any reply may be [`Reply::Failed`], which
//! ends the call. The host hangs up by closing the connection, or its sending half.

use std::time::Duration;
use std::{fmt, io};

use crate::wire::{Wire, messages};

pub type Result<T> = std::result::Result<T, Error>;
/// Names with their values. Of two equal names, the later one counts.
pub type Pairs = Vec<(String, String)>;

/// Where a sandbox's programs find the host's proxy. It is not `127.0.0.1`, so that no `Connect`
/// from outside leads to it, and its port is above those that Linux gives to clients.
pub const PROXY_ADDRESS: &str = "127.0.0.2:61080";

messages! {
    pub enum Request {
        /// The reply is `Done`, and the connection stays open.
        Keep(linger: Duration) = 0,
        Configure(configuration: Configuration) = 1,
        /// The replies are `Started`, and then `Output` up to the exit.
        Start(command: Command) = 2,
        Attach(process: Selector) = 3,
        /// The replies are a `Process` for each, and `Done`.
        Processes = 4,
        Signal(process: Selector, signal: u8) = 5,
        /// The host sends chunks, of which an empty one is the last. The reply is `Done`.
        Input(process: Selector) = 6,
        CloseInput(process: Selector) = 7,
        Resize(process: Selector, size: PtySize) = 8,
        /// The replies are `Entry`, any number of `Data`, and `Done`.
        Read(file: Location) = 9,
        /// After `Done` the host sends chunks, of which an empty one is the last. `Entry` follows.
        Write(file: Location, metadata: Pairs) = 10,
        Stat(file: Location) = 11,
        /// The replies are an `Entry` for each, and `Done`.
        List(folder: Location, depth: u32) = 12,
        MakeFolder(folder: Location) = 13,
        Move(from: Location, to: String) = 14,
        Remove(file: Location) = 15,
        /// The replies are `Done`, and then `Change` until the host hangs up.
        Watch(folder: Location, is_recursive: bool) = 16,
        /// After `Done` the connection carries plain bytes both ways.
        Connect(port: u16) = 17,
        Usage = 18,
        Work(rounds: u64, threads: u32) = 19,
        /// The first `Done` says that the agent listens on [`PROXY_ADDRESS`], and the second that a
        /// program has connected there. The connection then carries plain bytes both ways.
        Accept = 20,
        /// Stops all commands of a microVM, before a snapshot.
        Freeze = 21,
        /// Reseeds a microVM's kernel, sets its clock to this time since 1970, and lets commands go on.
        Thaw(seed: Vec<u8>, now: Duration) = 22,
        /// The replies are a `Changed` for each entry in which a microVM differs from its image,
        /// with the `Data` of each file after it, and `Done`.
        Changes = 23,
    }

    pub enum Reply {
        Done = 0,
        Failed(error: Error) = 1,
        Started(pid: u32) = 2,
        Output(output: Output) = 3,
        Process(process: ProcessInfo) = 4,
        Data(bytes: Vec<u8>) = 5,
        Entry(entry: Entry) = 6,
        Change(change: Change) = 7,
        Usage(usage: Usage) = 8,
        Changed(entry: Changed) = 9,
    }

    /// The defaults of later calls. Each configuration replaces the one before.
    #[derive(Default)]
    pub struct Configuration {
        /// The image's ENV, followed by the sandbox's own variables.
        pub env: Pairs,
        /// Where commands start, which is made if it is missing. The default is the user's home.
        pub workdir: Option<String>,
        /// A user as an image's USER names one: `name`, `uid` or either with `:group`. The default
        /// is root.
        pub user: Option<String>,
        /// The host name, which `/etc/hosts` gets too, together with `localhost`.
        pub hostname: Option<String>,
        /// Users to add, each with a group and a home, unless the image has them.
        pub accounts: Vec<String>,
    }

    #[derive(Default)]
    pub struct Command {
        pub argv: Vec<String>,
        pub env: Pairs,
        pub cwd: Option<String>,
        pub user: Option<String>,
        pub tag: Option<String>,
        /// Whether the input stays open. Otherwise it is `/dev/null`, or the terminal.
        pub stdin: bool,
        pub pty: Option<PtySize>,
    }

    #[derive(Copy)]
    pub struct PtySize {
        pub columns: u16,
        pub rows: u16,
    }

    pub enum Selector {
        Pid(pid: u32) = 0,
        Tag(tag: String) = 1,
    }

    pub struct ProcessInfo {
        pub pid: u32,
        pub command: Command,
    }

    pub enum Output {
        Stdout(bytes: Vec<u8>) = 0,
        Stderr(bytes: Vec<u8>) = 1,
        Pty(bytes: Vec<u8>) = 2,
        /// Nothing follows this.
        Exit(exit: Exit) = 3,
    }

    #[derive(Copy)]
    pub struct Exit {
        pub status: Status,
        /// The CPU time of the process, of its children so far, and of watching them.
        pub cpu: Duration,
        /// For how long none of their threads ran or waited for a core.
        pub asleep: Duration,
        /// The cores that they could have used for the rest of the time, on average.
        pub millicores: u32,
    }

    #[derive(Copy)]
    pub enum Status {
        Code(code: u8) = 0,
        Signal(signal: u8) = 1,
    }

    /// A path as a user names it. A relative path, or one that starts with `~`, starts at the
    /// user's home, and an empty one is the working directory. The user owns what the call makes.
    pub struct Location {
        pub path: String,
        pub user: Option<String>,
    }

    pub struct Entry {
        /// The absolute path. Bytes that are not UTF-8 are replaced.
        pub path: String,
        /// The kind of what the path leads to, so only a broken link is a `Symlink`.
        pub kind: FileKind,
        pub size: u64,
        /// The entry's own `st_mode`, with the bits of its type.
        pub mode: u32,
        pub owner: String,
        pub group: String,
        /// Nanoseconds since 1970.
        pub modified: i64,
        /// Where a symbolic link leads: an absolute path, or the link's text if it is broken.
        pub target: Option<String>,
        /// The extended attributes `user.e2b.*`, without that prefix.
        pub metadata: Pairs,
    }

    #[derive(Copy)]
    pub enum FileKind {
        File = 0,
        Folder = 1,
        Symlink = 2,
        Other = 3,
    }

    pub struct Change {
        /// The path, relative to the watched folder.
        pub name: String,
        pub kind: ChangeKind,
        /// What is at that path, unless it has gone.
        pub entry: Option<Entry>,
    }

    /// A move is a `Rename` of the old name and a `Create` of the new one.
    #[derive(Copy)]
    pub enum ChangeKind {
        Create = 0,
        Write = 1,
        Remove = 2,
        Rename = 3,
        Chmod = 4,
    }

    pub struct Changed {
        /// The path from the root, with no leading slash.
        pub path: Vec<u8>,
        pub content: Content,
        pub mode: u32,
        pub uid: u32,
        pub gid: u32,
        /// Seconds since 1970.
        pub modified: u64,
    }

    pub enum Content {
        /// An opaque folder hides what the image has in it.
        Folder(is_opaque: bool) = 0,
        File(size: u64) = 1,
        Symlink(target: Vec<u8>) = 2,
        HardLink(first_path: Vec<u8>) = 3,
        Fifo = 4,
        Deleted = 5,
    }

    /// The bytes of the root file system.
    #[derive(Copy)]
    pub struct Usage {
        pub disk_used: u64,
        pub disk_total: u64,
    }

    pub struct Error {
        pub kind: ErrorKind,
        pub message: String,
    }

    #[derive(Copy)]
    pub enum ErrorKind {
        NotFound = 0,
        Exists = 1,
        Invalid = 2,
        Permission = 3,
        NoSpace = 4,
        /// The sandbox has no such user or group.
        UnknownUser = 5,
        /// Nothing listens on the port.
        Refused = 6,
        /// The connection broke or carried nonsense, as when the sandbox has ended.
        Disconnected = 7,
        Other = 8,
    }
}

impl ErrorKind {
    pub fn because(self, message: impl fmt::Display) -> Error {
        Error { kind: self, message: message.to_string() }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::*;
        let kind = match error.kind() {
            NotFound => ErrorKind::NotFound,
            AlreadyExists | DirectoryNotEmpty => ErrorKind::Exists,
            InvalidInput | InvalidFilename | IsADirectory | NotADirectory => ErrorKind::Invalid,
            ArgumentListTooLong => ErrorKind::Invalid,
            PermissionDenied | ReadOnlyFilesystem => ErrorKind::Permission,
            StorageFull | QuotaExceeded | FileTooLarge => ErrorKind::NoSpace,
            ConnectionRefused => ErrorKind::Refused,
            _ => ErrorKind::Other,
        };
        kind.because(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
