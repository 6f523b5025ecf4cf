//! Images on this host, and the store that they go into.

use std::fs;
use std::path::Path;

use sandtable_oci::{Digest, Image, Limits, Named, PullOptions, Result, Store};
use serde_json::json;

use crate::fixture::{Sample, Tar, assert_refused, blob_name, gzip, names, pull, store};

fn tar(files: &[(String, Vec<u8>)]) -> Tar {
    files.iter().fold(Tar::default(), |tar, (name, data)| tar.file(&format!("./{name}"), data))
}

/// Pulls an archive into a new store, and passes the result and the store's folder to `check`.
fn pull_archive(bytes: &[u8], tag: &str, check: impl FnOnce(Result<Image>, &Path)) {
    let (folder, store) = store();
    let path = folder.path().join("archive");
    fs::write(&path, bytes).unwrap();
    check(pull(&store, &format!("{}{tag}", path.display())), &folder.path().join("store"));
}

#[test]
fn each_source_gives_the_same_image() {
    let sample = Sample::new();
    let saved = |config: &str, layers: &[String]| {
        json!([
            { "Config": "missing.json", "RepoTags": ["other:v2"], "Layers": [] },
            { "Config": config, "RepoTags": ["app:v1"], "Layers": layers },
        ])
        .to_string()
    };
    let config = format!("{}.json", Digest::of(&sample.config).hex());
    let old = Tar::default()
        .file("a/layer.tar", &sample.tars[0])
        .symlink("b/layer.tar", "../c/layer.tar")
        .file("c/layer.tar", &sample.tars[1])
        .file(&config, &sample.config)
        .file("manifest.json", saved(&config, &["a/layer.tar".into(), "b/layer.tar".into()]))
        .end();
    let layers: Vec<_> = sample.blobs.iter().map(|blob| blob_name(blob)).collect();
    let new =
        tar(&sample.layout()).file("manifest.json", saved(&blob_name(&sample.config), &layers));
    let layout = tar(&sample.layout()).end();
    for (archive, tag) in [
        (&old, ":docker.io/library/app:v1"),
        (&new.end(), ":app:v1"),
        (&layout, ":v1"),
        (&layout, ""),
    ] {
        for bytes in [archive.clone(), gzip(archive)] {
            pull_archive(&bytes, tag, |image, _| sample.assert_is(&image.unwrap()));
        }
    }
    pull_archive(&old, "", |result, _| assert_refused(result, r#"["other:v2", "app:v1"]"#));
    pull_archive(&layout, ":v2", |result, _| assert_refused(result, r#"the tag "v2""#));

    let (folder, store) = store();
    fs::create_dir_all(folder.path().join("blobs/sha256")).unwrap();
    for (name, data) in sample.layout() {
        fs::write(folder.path().join(name), data).unwrap();
    }
    sample.assert_is(&pull(&store, &format!("oci:{}:v1", folder.path().display())).unwrap());
}

#[test]
fn a_root_file_system_is_one_layer_and_is_read_again_when_it_changes() {
    let (folder, store) = store();
    let path = folder.path().join("root.tar");
    let root = || Tar::default().folder("./etc/", 0o755).file("./manifest.json", "[]");
    for tar in [root().end(), root().file("./etc/a", "a").end()] {
        fs::write(&path, gzip(&tar)).unwrap();
        let image = pull(&store, path.to_str().unwrap()).unwrap();
        assert_eq!(
            image.layers.iter().map(|it| &it.diff_id).collect::<Vec<_>>(),
            [&Digest::of(&tar)]
        );
    }
}

#[test]
fn what_is_no_tar_is_refused_with_its_cause() {
    let cut = &Tar::default().file("etc/a", [1; 4096]).end()[..2048];
    for (bytes, words) in [
        (&b""[..], "it is empty"),
        (&[b'x'; 2048], "cannot read it as a tar"),
        (b"\xfd7zXZ\0", "xz and bzip2 are not supported"),
        (cut, "etc/a"),
    ] {
        pull_archive(bytes, "", |result, _| assert_refused(result, words));
    }
}

#[test]
fn a_wrong_digest_is_refused_and_nothing_is_kept() {
    let sample = Sample::new();
    let spoil = |victim: &[u8]| {
        let mut files = sample.layout();
        files.iter_mut().find(|(_, data)| data == victim).unwrap().1[20] ^= 1;
        files
    };
    let lying = Sample::with(|config| config["rootfs"]["diff_ids"][0] = json!(Digest::of(b"")));
    for (files, words) in [
        (spoil(&sample.blobs[0]), "the blob is corrupt"),
        (spoil(&sample.config), "the config is corrupt"),
        (spoil(&sample.manifest), "the manifest is corrupt"),
        (lying.layout(), "the layer is corrupt"),
        (Sample::with(|config| config["architecture"] = json!("arm64")).layout(), "linux/arm64"),
        (Sample::with(|config| config["pad"] = json!(" ".repeat(4 << 20))).layout(), "limit"),
    ] {
        pull_archive(&tar(&files).end(), "", |result, store| {
            assert_refused(result, words);
            for part in ["blobs", "layers", "pulled", "tmp"] {
                assert_eq!(names(&store.join(part)), [""; 0]);
            }
        });
    }
}

#[test]
fn too_many_layers_are_refused() {
    let (folder, store) = store();
    let path = folder.path().join("image.tar");
    fs::write(&path, tar(&Sample::new().layout()).end()).unwrap();
    let options =
        PullOptions { limits: Limits { layers: 1, ..Limits::default() }, ..Default::default() };
    let reference = path.to_str().unwrap().parse().unwrap();
    assert_refused(store.pull(&reference, &options, |_| {}), "has 2 layers");
}

#[test]
fn rivals_share_one_store_and_one_copy_of_each_blob() {
    let (folder, sample) = (tempfile::tempdir().unwrap(), Sample::new());
    let (path, root) = (folder.path().join("image.tar"), folder.path().join("store"));
    fs::write(&path, tar(&sample.layout()).end()).unwrap();
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let store = Store::open(&root).unwrap();
                store.prune().unwrap();
                sample.assert_is(&pull(&store, path.to_str().unwrap()).unwrap());
            });
        }
    });
    assert_eq!(names(&root.join("blobs")).len(), 2);
    #[cfg(unix)]
    assert_eq!(std::os::unix::fs::MetadataExt::mode(&root.metadata().unwrap()) & 0o777, 0o700);
}

#[test]
fn a_layer_is_kept_while_a_name_needs_it() {
    let (_folder, store) = store();
    let layer = store.add_layer(&Sample::new().blobs[0][..], None, &Limits::default()).unwrap();
    let image = Image { layers: vec![layer.clone()], ..Image::default() };
    let named = |name: &str, data| Named { name: name.into(), image: image.clone(), data };
    for (name, data) in [("b", 0), ("../a", 1), ("b", 2)] {
        store.save(name, &image, &data).unwrap();
    }
    assert_eq!(store.list().unwrap(), [named("../a", 1), named("b", 2)]);
    assert!(store.remove("../a").unwrap() && !store.remove("../a").unwrap());
    assert_eq!(store.prune().unwrap(), 0);
    assert_eq!(store.load("b").unwrap(), Some(named("b", 2)));
    assert!(store.remove("b").unwrap() && store.prune().unwrap() > layer.size);
    assert_eq!(store.layer(&layer.diff_id).unwrap(), None);
    assert_refused(store.save("c", &image, &0), "is not in the store");
}

#[test]
fn a_folder_of_other_files_or_another_format_is_left_alone() {
    for (file, words) in [("tmp/mine", "is not a store"), ("format", "another format")] {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("tmp")).unwrap();
        fs::write(folder.path().join(file), "sandtable images 2\n").unwrap();
        assert_refused(Store::open(folder.path()), words);
    }
}
