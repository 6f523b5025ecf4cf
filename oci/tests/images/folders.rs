//! Unpacking and packing, and what overlayfs makes of the folders.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use sandtable_oci::{Digest, Error, Limits, Owner, Result, pack, unpack};
use tar::EntryType;
use tempfile::tempdir;

use crate::fixture::{MTIME, SURVIVORS, Tar, assert_refused, deletions, gzip, names, skip, store};

const NOBODY: u32 = 65534;

fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

fn unpack_tar(tar: &[u8], folder: &Path) -> Result<()> {
    let owner = is_root().then_some(Owner { uid: NOBODY, gid: NOBODY });
    unpack(&gzip(tar)[..], &Digest::of(tar), folder, owner, &Limits::default())
}

fn is_opaque(folder: &Path) -> bool {
    rustix::fs::getxattr(folder, "user.overlay.opaque", &mut [0; 8][..]).is_ok()
}

/// Describes every file beneath a folder.
fn describe(folder: &Path) -> Vec<String> {
    let describe_one = |name: String| {
        let path = folder.join(&name);
        let it = path.symlink_metadata().unwrap();
        let data = it.is_file().then(|| fs::read(&path).ok());
        let children = it.is_dir().then(|| (is_opaque(&path), describe(&path)));
        let mtime = (it.mode() != 0o20000).then(|| it.mtime());
        format!("{:?}", (name, it.mode(), it.nlink(), mtime, data, path.read_link().ok(), children))
    };
    names(folder).into_iter().map(describe_one).collect()
}

/// A layer with every kind of entry.
fn varied() -> Vec<u8> {
    Tar::default()
        .folder("./", 0o700)
        .folder("locked/", 0o555)
        .entry(EntryType::Regular, "locked/sudo", 0o6755, "", b"sudo")
        .entry(EntryType::Regular, "shadow", 0, "", b"secret")
        .folder("tmp/", 0o1777)
        .link("tmp/link", "./locked/sudo")
        .symlink("tmp/symlink", &"/no//such/".repeat(20))
        .symlink("tmp/up", "..")
        .file(&format!("tmp/{}", "é".repeat(100)), "long")
        .entry(EntryType::Fifo, "fifo", 0o640, "", b"")
        .entry(EntryType::XHeader, "pax", 0, "", b"38 SCHILY.xattr.user.overlay.opaque=y\n")
        .folder("forged/", 0o755)
        .file("opaque/.wh..wh..opq", "")
        .file(".wh.gone", "")
        .entry(EntryType::Block, "disk", 0o666, "", b"")
        .end()
}

#[test]
fn a_layer_keeps_its_modes_times_and_links_but_no_privilege() {
    let parent = tempdir().unwrap();
    let root = parent.path().join("layer");
    unpack_tar(&varied(), &root).unwrap();
    let stat = |name: &str| root.join(name).symlink_metadata().unwrap();
    let owner = if is_root() { NOBODY } else { parent.path().metadata().unwrap().uid() };
    for (name, mode) in [
        ("locked", 0o40755),
        ("locked/sudo", 0o100755),
        ("shadow", 0o100000),
        ("tmp", 0o41777),
        ("tmp/symlink", 0o120777),
        (&format!("tmp/{}", "é".repeat(100)), 0o100644),
        ("fifo", 0o10640),
    ] {
        let it = stat(name);
        assert_eq!((it.mode(), it.mtime(), it.uid()), (mode, MTIME as i64, owner), "{name}");
    }
    assert_eq!((stat("").mode(), stat("").uid(), stat("opaque").uid()), (0o40755, owner, owner));
    assert_eq!(stat("tmp/link").ino(), stat("locked/sudo").ino());
    assert_eq!((stat("gone").mode(), stat("gone").rdev()), (0o20000, 0));
    assert!(!root.join("disk").exists());
    assert!(is_opaque(&root.join("opaque")) && !is_opaque(&root.join("forged")));
    assert!(matches!(unpack_tar(&varied(), &root), Err(Error::Exists(_))));
    assert_eq!(names(parent.path()), ["layer"]);
    fs::remove_dir_all(root).unwrap();
}

#[test]
fn a_hostile_entry_is_refused_by_name_and_leaves_nothing() {
    let parent = tempdir().unwrap();
    let outside = parent.path().to_str().unwrap();
    let victim = format!("{outside}/victim");
    fs::write(&victim, "safe").unwrap();
    let before = describe(parent.path());
    let tar = Tar::default;
    let out = || tar().symlink("out", outside);
    let deep = |top: usize, levels| format!("{top}/{}f", "d/".repeat(levels));
    let limits = Limits { bytes: 4 << 20, entries: 100, layers: 1 };
    for (tar, words) in [
        (tar().file("../../victim", "x"), r#""../../victim": the path contains `..`"#),
        (tar().file(&victim, "x"), r#"victim": the path is absolute"#),
        (out().file("out/victim", "x"), r#""out/victim": "out" is a link"#),
        (out().folder("out/new/", 0o777), r#""out/new/": "out" is a link"#),
        (out().file("out/.wh.victim", ""), r#""out/.wh.victim": "out" is a link"#),
        (out().file("out/.wh..wh..opq", ""), r#""out/.wh..wh..opq": "out" is a link"#),
        (out().link("again", "out").file("again/victim", "x"), r#""again" is a link"#),
        (tar().symlink("up", "../..").file("up/victim", "x"), r#""up" is a link"#),
        (tar().folder("out/", 0o777).symlink("out", outside), r#""out": the layer has a folder"#),
        (out().link("link", "out/victim"), r#""link": cannot link"#),
        (tar().link("link", "../../victim"), r#""link": the path contains `..`"#),
        (tar().link("link", &victim), r#""link": the path is absolute"#),
        (tar().file(".wh...", ""), r#"".wh...": the whiteout names no file"#),
        (tar().symlink(".", outside), r#"".": the root must be a folder"#),
        (tar().file("big", vec![0; 5 << 20]), r#""big": the layer is past the limit of 4194304"#),
        (
            (0..101).fold(tar(), |tar, n| tar.file(&n.to_string(), "")),
            r#""100": the layer is past"#,
        ),
        (tar().file(&deep(0, 60), "").file(&deep(1, 60), ""), "past the limit of 100 entries"),
        (tar().file(&deep(0, 300), ""), "256 levels"),
        (tar().file("a", "").file(&"n".repeat(2 << 20), ""), "a header is past the limit"),
    ] {
        let (tar, folder) = (tar.end(), parent.path().join("layer"));
        assert_refused(unpack(&gzip(&tar)[..], &Digest::of(&tar), &folder, None, &limits), words);
        assert_eq!(describe(parent.path()), before, "{words}");
    }
}

#[test]
fn a_later_entry_replaces_a_link_and_does_not_write_through_it() {
    let parent = tempdir().unwrap();
    let (victim, root) = (parent.path().join("victim"), parent.path().join("layer"));
    fs::write(&victim, "safe").unwrap();
    let tar = Tar::default().symlink("soft", victim.to_str().unwrap()).file("soft", "new");
    unpack_tar(&tar.file("a", "old").link("hard", "a").file("hard", "new").end(), &root).unwrap();
    let read = |name| fs::read_to_string(root.join(name)).unwrap();
    assert_eq!(["../victim", "soft", "a", "hard"].map(read), ["safe", "new", "old", "new"]);
}

#[test]
fn a_layer_appears_whole_or_not_at_all() {
    let (parent, tar) = (tempdir().unwrap(), varied());
    let (root, blob, limits) = (parent.path().join("layer"), gzip(&tar), Limits::default());
    assert_refused(unpack(&blob[..], &Digest::of(b""), &root, None, &limits), "is corrupt");
    assert!(unpack(&blob[..blob.len() / 2], &Digest::of(&tar), &root, None, &limits).is_err());
    assert_eq!(names(parent.path()), [""; 0]);

    // Rivals find what a killed process left, and exactly one of them makes the folder.
    fs::create_dir_all(parent.path().join("layer.partial/root/stale")).unwrap();
    let results = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| unpack_tar(&tar, &root))).map(|it| it.join().unwrap())
    });
    assert_eq!(results.iter().filter(|it| matches!(it, Err(Error::Exists(_)))).count(), 3);
    assert!(root.join("fifo").exists() && !root.join("stale").exists());
    assert_eq!(names(parent.path()), ["layer"]);
}

#[test]
fn packing_and_then_unpacking_changes_nothing() {
    let ((parent, store), limits) = (store(), Limits::default());
    let [first, second] = ["first", "second"].map(|name| parent.path().join(name));
    unpack_tar(&varied(), &first).unwrap();
    let before = describe(&first);
    let layer = store.pack(&first, &limits).unwrap();
    unpack(fs::File::open(&layer.blob).unwrap(), &layer.diff_id, &second, None, &limits).unwrap();
    assert_eq!([describe(&first), describe(&second)], [before.clone(), before]);
    let mut again = Vec::new();
    assert_eq!(pack(&second, &mut again, &limits).unwrap(), layer.diff_id);
    assert_eq!(Digest::of(&again), layer.digest);
}

#[test]
fn packing_refuses_a_forged_whiteout_and_a_sparse_bomb() {
    for (name, size, words) in [(".wh.a", 0, r#"".wh.a""#), ("a", 1 << 40, "past the limit")] {
        let upper = tempdir().unwrap();
        fs::File::create(upper.path().join(name)).unwrap().set_len(size).unwrap();
        assert_refused(pack(upper.path(), Vec::new(), &Limits::default()), words);
    }
}

/// Runs a script in an overlay of `lowers`, as the user who owns them.
fn in_overlay(parent: &Path, lowers: &[PathBuf], upper: &str, script: &str) -> Option<String> {
    let mut bwrap = Command::new("bwrap");
    let folders = [parent.join(upper), parent.join(format!("{upper}-work"))];
    folders.iter().for_each(|folder| fs::create_dir(folder).unwrap());
    if is_root() {
        for folder in [parent, &folders[0], &folders[1]] {
            chown(folder, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        bwrap.uid(NOBODY).gid(NOBODY);
    }
    bwrap.args(["--unshare-all", "--ro-bind", "/", "/"]);
    for lower in lowers {
        bwrap.arg("--overlay-src").arg(lower);
    }
    bwrap.arg("--overlay").args(&folders).arg(parent).arg("--chdir").arg(parent);
    let output = bwrap.args(["sh", "-ec", script]).env("LC_ALL", "C").output().ok();
    // Overlayfs leaves a folder of mode 000, which would keep the test's folder from being removed.
    let _ = fs::remove_dir(folders[1].join("work"));
    let output = output.filter(|output| output.status.success() && output.stderr.is_empty())?;
    Some(String::from_utf8(output.stdout).unwrap().trim().into())
}

#[test]
fn overlayfs_shows_the_deletions_of_unpacked_and_of_packed_layers() {
    let ((parent, store), limits) = (store(), Limits::default());
    let parent = parent.path();
    let empty = parent.join("empty");
    fs::create_dir(&empty).unwrap();
    if in_overlay(parent, &[empty], "probe", "true").is_none() {
        return skip("overlayfs", "it needs bubblewrap 0.11 and user namespaces");
    }
    let mut lowers = Vec::new();
    for tar in deletions() {
        lowers.push(parent.join(lowers.len().to_string()));
        unpack_tar(&tar, lowers.last().unwrap()).unwrap();
    }
    let list = r#"for f in $(find * ! -type d | sort); do printf '%s=%s ' $f $(cat $f); done"#;
    assert_eq!(in_overlay(parent, &lowers, "reader", list).unwrap(), SURVIVORS);

    let change = "rm -r d late opaque own remade to-*; mkdir d; echo 1 >d/x; mv second third
                  mkdir shut; echo 2 >shut/y; chmod 000 shut";
    in_overlay(parent, &lowers, "upper", change).unwrap();
    let layer = store.pack(&parent.join("upper"), &limits).unwrap();
    fs::set_permissions(parent.join("upper/shut"), parent.metadata().unwrap().permissions())
        .unwrap();
    let (blob, top) = (fs::File::open(&layer.blob).unwrap(), parent.join("top"));
    let owner = is_root().then_some(Owner { uid: NOBODY, gid: NOBODY });
    unpack(blob, &layer.diff_id, &top, owner, &limits).unwrap();
    lowers.push(top);
    assert_eq!(in_overlay(parent, &lowers, "child", list).unwrap(), "d/x=1 shut/y=2 third=first");
}

/// Root passes every check of permissions, so it runs this file's other tests again as nobody.
#[test]
fn all_of_this_holds_without_privilege() {
    if is_root() {
        let mut tests = Command::new("/proc/self/exe");
        tests.args(["folders::", "--skip", "without_privilege"]).uid(NOBODY).gid(NOBODY);
        let output = tests.env("TMPDIR", "/tmp").output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    }
}

#[test]
fn the_minimal_image_runs_a_shell_and_has_none_of_the_machines_own_files() {
    let ((parent, store), limits) = (store(), Limits::default());
    let (image, root) = (store.minimal().unwrap(), parent.path().join("root"));
    assert_eq!(store.minimal().unwrap(), image);
    let layer = &image.layers[0];
    unpack(fs::File::open(&layer.blob).unwrap(), &layer.diff_id, &root, None, &limits).unwrap();
    let names = |folder| fs::read_dir(root.join(folder)).unwrap().count();
    assert_eq!(["etc", "home/user", "root"].map(names), [2, 0, 0]);
    let mut bwrap = Command::new("bwrap");
    bwrap.args(["--unshare-all", "--ro-bind"]).arg(root).args(["/", "/bin/bash", "-c"]);
    match bwrap.arg("seq 3 | tail -n 1").env("PATH", "/usr/bin").output() {
        Ok(output) if !output.stderr.starts_with(b"bwrap: No permissions") => {
            assert_eq!(output.stdout, b"3\n")
        }
        _ => skip("the minimal image's shell", "it needs bubblewrap and user namespaces"),
    }
}
