//! Builds tars and images, with no help from the code under test but its SHA-256.

use std::fs;
use std::io::Write;
use std::path::Path;

use sandtable_oci::{Digest, Image, PullOptions, Registries, Result, Store};
use serde_json::{Value, json};
use tar::{EntryType, Header};
use tempfile::TempDir;

pub const MTIME: u64 = 1_700_000_000;
pub const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub const INDEX: &str = "application/vnd.oci.image.index.v1+json";

/// A tar whose names are written as given, however hostile. Its files belong to 1000:1000.
#[derive(Default)]
pub struct Tar(Vec<u8>);

impl Tar {
    pub fn entry(
        mut self,
        kind: EntryType,
        name: &str,
        mode: u32,
        link: &str,
        data: &[u8],
    ) -> Self {
        let mut header = Header::new_gnu();
        let fields = header.as_old_mut();
        for (field, text, long) in [
            (&mut fields.name, name, EntryType::GNULongName),
            (&mut fields.linkname, link, EntryType::GNULongLink),
        ] {
            if text.len() > field.len() {
                self = self.entry(long, "long", 0, "", text.as_bytes());
            } else {
                field[..text.len()].copy_from_slice(text.as_bytes());
            }
        }
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(1000);
        header.set_gid(1000);
        header.set_mtime(MTIME);
        header.set_size(data.len() as u64);
        header.set_cksum();
        self.0.extend([header.as_bytes(), data].concat());
        self.0.resize(self.0.len().next_multiple_of(512), 0);
        self
    }

    pub fn file(self, name: &str, data: impl AsRef<[u8]>) -> Self {
        self.entry(EntryType::Regular, name, 0o644, "", data.as_ref())
    }

    pub fn folder(self, name: &str, mode: u32) -> Self {
        self.entry(EntryType::Directory, name, mode, "", b"")
    }

    pub fn symlink(self, name: &str, target: &str) -> Self {
        self.entry(EntryType::Symlink, name, 0o777, target, b"")
    }

    pub fn link(self, name: &str, target: &str) -> Self {
        self.entry(EntryType::Link, name, 0o644, target, b"")
    }

    pub fn end(self) -> Vec<u8> {
        [self.0, vec![0; 1024]].concat()
    }
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(bytes).unwrap();
    gzip.finish().unwrap()
}

/// Two frames, with a skippable frame after each.
pub fn zstd(bytes: &[u8]) -> Vec<u8> {
    let skippable = b"\x50\x2a\x4d\x18\x03\0\0\0abc".to_vec();
    let halves = bytes.chunks(bytes.len().div_ceil(2));
    let frames = halves.map(|half| zstd::encode_all(half, 1).unwrap());
    frames.flat_map(|frame| [frame, skippable.clone()].concat()).collect()
}

pub fn descriptor(media_type: &str, bytes: &[u8]) -> Value {
    json!({ "mediaType": media_type, "digest": Digest::of(bytes), "size": bytes.len() })
}

/// An image of two layers, with an index that lists another platform first.
pub struct Sample {
    pub tars: Vec<Vec<u8>>,
    pub blobs: Vec<Vec<u8>>,
    pub config: Vec<u8>,
    pub manifest: Vec<u8>,
    pub arm: Vec<u8>,
    pub index: Vec<u8>,
}

impl Sample {
    pub fn new() -> Self {
        Self::with(|_| {})
    }

    pub fn with(edit_config: impl FnOnce(&mut Value)) -> Self {
        let tars = vec![
            Tar::default().folder("etc/", 0o755).file("etc/a", "12345").end(),
            Tar::default().file("etc/.wh.a", "").file("etc/b", "678").end(),
        ];
        let blobs = vec![gzip(&tars[0]), zstd(&tars[1])];
        let mut config = json!({
            "os": "linux", "architecture": "amd64",
            "config": { "Env": ["A=b=c"], "WorkingDir": "/work", "User": "user", "Cmd": null },
            "rootfs": { "type": "layers", "diff_ids": [Digest::of(&tars[0]), Digest::of(&tars[1])] },
        });
        edit_config(&mut config);
        let config = config.to_string().into_bytes();
        let manifest = |blobs: &[Vec<u8>]| {
            let layer = |blob: &Vec<u8>| descriptor("application/vnd.oci.image.layer.v1.tar", blob);
            let layers: Vec<_> = blobs.iter().map(layer).collect();
            let config = descriptor("application/vnd.oci.image.config.v1+json", &config);
            json!({ "schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": layers })
                .to_string()
                .into_bytes()
        };
        let (manifest, arm) = (manifest(&blobs), manifest(&blobs[..1]));
        let manifests = [(&arm, "arm64"), (&manifest, "amd64")].map(|(bytes, architecture)| {
            let mut entry = descriptor(MANIFEST, bytes);
            entry["platform"] = json!({ "os": "linux", "architecture": architecture });
            entry
        });
        let index = json!({ "schemaVersion": 2, "mediaType": INDEX, "manifests": manifests });
        Self { tars, blobs, config, manifest, arm, index: index.to_string().into_bytes() }
    }

    pub fn contents(&self) -> impl Iterator<Item = &Vec<u8>> {
        self.blobs.iter().chain([&self.config, &self.manifest, &self.arm, &self.index])
    }

    /// The files of an OCI layout, in which the image has the tag `v1`.
    pub fn layout(&self) -> Vec<(String, Vec<u8>)> {
        let mut entry = descriptor(INDEX, &self.index);
        entry["annotations"] = json!({ "org.opencontainers.image.ref.name": "v1" });
        let mut files: Vec<_> = self.contents().map(|it| (blob_name(it), it.clone())).collect();
        files.push(("index.json".into(), json!({ "manifests": [entry] }).to_string().into()));
        files.push(("oci-layout".into(), br#"{"imageLayoutVersion":"1.0.0"}"#.into()));
        files
    }

    pub fn assert_is(&self, image: &Image) {
        let found: Vec<_> =
            image.layers.iter().map(|it| (it.diff_id.clone(), it.unpacked_size)).collect();
        assert_eq!(found, [(Digest::of(&self.tars[0]), 5), (Digest::of(&self.tars[1]), 3)]);
        for layer in &image.layers {
            let blob = fs::read(&layer.blob).unwrap();
            assert_eq!((&layer.digest, layer.size), (&Digest::of(&blob), blob.len() as u64));
        }
        assert_eq!(image.env, [("A".into(), "b=c".into())].into());
        assert_eq!(
            (image.workdir.as_deref(), image.user.as_deref()),
            (Some("/work"), Some("user"))
        );
    }
}

pub fn blob_name(bytes: &[u8]) -> String {
    format!("blobs/sha256/{}", Digest::of(bytes).hex())
}

pub fn store() -> (TempDir, Store) {
    let folder = TempDir::new().unwrap();
    let store = Store::open(&folder.path().join("store")).unwrap();
    (folder, store)
}

pub fn pull(store: &Store, reference: &str) -> Result<Image> {
    store.pull(&reference.parse()?, &PullOptions::default(), |_| {})
}

/// Returns these registries, in a world where no address is public.
pub fn allowing(names: &[&str]) -> Registries {
    Registries::new(&Vec::from_iter(names.iter().map(|it| (*it).into())), |_| false).unwrap()
}

pub fn names(folder: &Path) -> Vec<String> {
    let files = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        files.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: Result<T>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message:?} lacks {words:?}");
}

pub fn skip(test: &str, why: &str) {
    // The harness would swallow `eprintln!`.
    let _ = writeln!(std::io::stderr(), "skipped: {test}: {why}");
}

/// Three layers with every kind of deletion. What remains of them is [`SURVIVORS`].
pub fn deletions() -> [Vec<u8>; 3] {
    let files = "d/gone d/kept opaque/old remade/old late/old tree/a/b to-file/old to-folder first";
    let lowest = files.split(' ').fold(Tar::default(), |tar, name| tar.file(name, name));
    let middle = Tar::default()
        .file("d/.wh.gone", "")
        .file("opaque/new", "new")
        .file("opaque/.wh..wh..opq", "")
        .file(".wh.remade", "")
        .file("remade/new", "new")
        .file("late/new", "new")
        .file(".wh.late", "")
        .file(".wh.tree", "")
        .file("to-file", "new")
        .file("to-folder/new", "new")
        .file(".wh.first", "");
    let top = Tar::default().file("own", "new").file(".wh.own", "");
    [lowest.link("second", "first").end(), middle.end(), top.end()]
}

pub const SURVIVORS: &str = "d/kept=d/kept late/new=new opaque/new=new own=new remade/new=new second=first to-file=new \
     to-folder/new=new";
