//! The file that keeps the hashes of keys. Several servers may share it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use sandtable_config::error::{Error, Place};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;
/// The most keys that a file holds fit in this many bytes.
const LARGEST: u64 = 32 << 20;

pub struct KeyFile(PathBuf);

/// All that is kept of a key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Record {
    pub id: String,
    pub name: String,
    pub owner: Owner,
    /// The hash of the key, in Base64.
    #[serde(with = "base64_hash")]
    pub sha256: [u8; 32],
    /// The last characters of a key that the server made, by which a person knows it.
    pub suffix: String,
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Owner {
    Admin,
    Project(String),
}

#[derive(Deserialize)]
struct Version {
    format: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Contents {
    format: u32,
    keys: Vec<Record>,
}

impl KeyFile {
    /// Follows any link, so that all who share the file take the same lock.
    pub fn at(path: &Path) -> Self {
        Self(path.canonicalize().unwrap_or_else(|_| path.into()))
    }

    /// Returns the keys, or `None` if the file is missing or empty.
    pub fn read(&self) -> Result<Option<Vec<Record>>, Error> {
        let unreadable = |cause| Error::unreadable(&self.0, &cause);
        match self.0.metadata() {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(cause) => return Err(unreadable(cause)),
            Ok(found) if !found.is_file() || found.len() > LARGEST => {
                return Err(Error::input(format!("{} is not a keys file", self.0.display())));
            }
            Ok(_) => {}
        }
        let text = fs::read_to_string(&self.0).map_err(unreadable)?;
        let text = text.trim_start_matches('\u{feff}');
        if text.is_empty() {
            return Ok(None);
        }
        match self.parse::<Version>(text)?.format {
            ..=FORMAT => Ok(Some(self.parse::<Contents>(text)?.keys)),
            newer => {
                let path = self.0.display();
                let problem = format!("{path} has format {newer}, which a newer Sandtable wrote");
                Err(Error::input(problem).help("upgrade, or choose another file with --keys"))
            }
        }
    }

    /// Keeps other servers from changing the file until the result is dropped. The lock is on a
    /// file of its own, because each change replaces the keys file.
    pub fn lock(&self) -> Result<File, Error> {
        let name = self.0.file_name().unwrap_or_default().to_string_lossy();
        let attempt = || {
            fs::create_dir_all(self.folder())?;
            let lock = File::create(self.folder().join(format!(".{name}.lock")))?;
            lock.lock().map(|()| lock)
        };
        attempt().map_err(|cause| Error::unwritable(&self.0, &cause))
    }

    /// Replaces the file, whole or not at all, with one that only its owner may read.
    pub fn write(&self, keys: &[Record]) -> Result<(), Error> {
        let attempt = || {
            let text =
                serde_json::to_string_pretty(&Contents { format: FORMAT, keys: keys.into() })?;
            let mut staged = tempfile::NamedTempFile::new_in(self.folder())?;
            writeln!(staged, "{text}")?;
            staged.as_file().sync_all()?;
            staged.persist(&self.0).map(drop).map_err(io::Error::from)
        };
        attempt().map_err(|cause| Error::unwritable(&self.0, &cause))
    }

    fn folder(&self) -> &Path {
        self.0.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    fn parse<T: DeserializeOwned>(&self, text: &str) -> Result<T, Error> {
        serde_json::from_str(text).map_err(|cause| {
            Error::input(format!("the keys file is damaged: {:.300}", cause.to_string()))
                .at(Place::line(&self.0, cause.line() as u64))
                .help("repair it, or move it away to begin again with no stored keys")
        })
    }
}

mod base64_hash {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::{Deserialize, Deserializer, Serializer, de};

    pub fn serialize<S: Serializer>(hash: &[u8; 32], out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&BASE64_STANDARD.encode(hash))
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<[u8; 32], D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(input)?).ok();
        let hash = bytes.and_then(|it| it.try_into().ok());
        hash.ok_or_else(|| de::Error::custom("`sha256` is not 32 bytes in Base64"))
    }
}
