//! The JSON documents of an image. Docker's schema 2 and OCI's agree in every field read here.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Read;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::digest::Digest;
use crate::error::{Error, Result};
use crate::image::Image;

/// The most bytes in a document. The distribution spec asks for at least this much.
const MAX_DOCUMENT: u64 = 4 << 20;
/// The most indexes on the way to a manifest.
const MAX_NESTING: usize = 4;

/// An index, which has `manifests`, or a manifest, which has a `config` and `layers`.
#[derive(Deserialize)]
pub struct Manifest {
    pub manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
pub struct Descriptor {
    pub digest: Digest,
    pub size: u64,
    platform: Option<Platform>,
    pub annotations: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
pub struct Config {
    #[serde(flatten)]
    platform: Platform,
    config: Option<Process>,
    rootfs: Rootfs,
}

#[derive(Deserialize)]
struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Process {
    env: Option<Vec<String>>,
    working_dir: Option<String>,
    user: Option<String>,
}

#[derive(Deserialize)]
struct Rootfs {
    diff_ids: Option<Vec<Digest>>,
}

/// Reads a document, and checks it against its digest if that is known.
pub fn parse<T: DeserializeOwned>(
    what: &'static str,
    source: impl Read,
    digest: Option<&Digest>,
) -> Result<T> {
    let mut bytes = Vec::new();
    if source.take(MAX_DOCUMENT + 1).read_to_end(&mut bytes)? as u64 > MAX_DOCUMENT {
        return Err(Error::Invalid(format!("{what} is past the limit of {MAX_DOCUMENT} bytes")));
    }
    digest.map_or(Ok(()), |digest| Digest::of(&bytes).verify(what, digest))?;
    serde_json::from_slice(&bytes)
        .map_err(|why| Error::Invalid(format!("{what} is invalid: {why}")))
}

impl Manifest {
    /// Follows indexes to the manifest for linux/amd64, and returns its config and its layers.
    pub fn resolve<R: Read>(
        mut self,
        open: impl Fn(&Digest) -> Result<R>,
    ) -> Result<(Descriptor, Vec<Descriptor>)> {
        for _ in 0..=MAX_NESTING {
            let Some(choices) = self.manifests else {
                let why =
                    "the manifest has no config: only OCI and Docker's schema 2 are supported";
                let config = self.config.ok_or_else(|| Error::Invalid(why.into()))?;
                return Ok((config, self.layers.unwrap_or_default()));
            };
            // The baseline variant sorts first, and an entry that names no platform sorts last.
            let chosen = choices
                .iter()
                .filter(|choice| choice.platform.as_ref().is_none_or(Platform::is_supported))
                .min_by_key(|choice| choice.platform.as_ref().map(|it| &it.variant).ok_or(()));
            let Some(Descriptor { digest, .. }) = chosen else {
                return Err(wrong_platform(choices.iter().flat_map(|choice| &choice.platform)));
            };
            self = parse("the manifest", open(digest)?, Some(digest))?;
        }
        Err(Error::Invalid(format!("the image has more than {MAX_NESTING} nested indexes")))
    }
}

impl Config {
    /// Returns the image without its layers, and the diff ids that they must have.
    pub fn into_image(self) -> Result<(Image, Vec<Digest>)> {
        if !self.platform.is_supported() {
            return Err(wrong_platform([&self.platform].into_iter()));
        }
        let Process { env, working_dir, user } = self.config.unwrap_or_default();
        let pairs = env.iter().flatten().filter_map(|pair| pair.split_once('='));
        let image = Image {
            layers: Vec::new(),
            env: pairs.map(|(name, value)| (name.into(), value.into())).collect(),
            workdir: working_dir.filter(|path| !path.is_empty()),
            user: user.filter(|user| !user.is_empty()),
        };
        Ok((image, self.rootfs.diff_ids.unwrap_or_default()))
    }
}

impl Platform {
    fn is_supported(&self) -> bool {
        self.os == "linux" && self.architecture == "amd64"
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.os, self.architecture)
    }
}

fn wrong_platform<'a>(found: impl Iterator<Item = &'a Platform>) -> Error {
    let found: Vec<_> = found.map(Platform::to_string).collect();
    Error::Invalid(format!("the image is not for linux/amd64, but for {found:?}"))
}
