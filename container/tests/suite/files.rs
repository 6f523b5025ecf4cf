use sandtable_guest::{ChangeKind, ErrorKind, FileKind, Location};

use crate::fixture::{Sandbox, at};

async fn list(sandbox: &Sandbox, path: &str, depth: u32) -> Vec<String> {
    let (mut listing, mut paths) =
        (sandbox.call().await.list(at(path), depth).await.unwrap(), vec![]);
    while let Some(entry) = listing.next().await.unwrap() {
        paths.push(entry.path);
    }
    paths
}

#[tokio::test]
async fn a_file_comes_back_with_its_bytes_owner_and_metadata() {
    let host = host!();
    let sandbox = host.start("a").await;
    let bytes: Vec<u8> = (0..1_000_000u32).map(|it| (it % 251) as u8).collect();
    let metadata = vec![("author".to_owned(), "me".to_owned())];
    let mut upload = sandbox.call().await.write(at("x/../a/b"), metadata.clone()).await.unwrap();
    upload.write(&bytes).await.unwrap();
    let entry = upload.finish().await.unwrap();
    assert_eq!((&*entry.path, entry.size, entry.mode), ("/home/user/a/b", 1_000_000, 0o100644));
    assert_eq!((&*entry.owner, &*entry.group, &entry.metadata), ("user", "user", &metadata));

    let (mut download, mut read) = (sandbox.call().await.read(at("~/a/b")).await.unwrap(), vec![]);
    while let Some(chunk) = download.next().await.unwrap() {
        read.extend(chunk);
    }
    assert!(read == bytes && download.entry == entry);
    let shorter = sandbox.write("a/b", b"x").await.unwrap();
    assert_eq!((shorter.size, shorter.metadata), (1, vec![]));

    sandbox.sh("ln -s a/b link; ln -s nothing broken; mkfifo fifo").await;
    for (path, kind, target) in
        [("link", FileKind::File, "/home/user/a/b"), ("broken", FileKind::Symlink, "nothing")]
    {
        let link = sandbox.call().await.stat(at(path)).await.unwrap();
        assert_eq!((link.kind, link.target.as_deref()), (kind, Some(target)));
    }
    use ErrorKind::{Invalid, NotFound};
    for (path, kind) in [("missing", NotFound), ("a", Invalid), ("fifo", Invalid), ("\0", Invalid)]
    {
        assert_eq!(sandbox.call().await.read(at(path)).await.err().unwrap().kind, kind, "{path}");
    }
    assert_eq!(sandbox.write("a/b/c", b"").await.unwrap_err().kind, Invalid);
    let home = Location { path: "~".into(), user: Some("root".into()) };
    let home = sandbox.call().await.stat(home).await.unwrap();
    assert_eq!((&*home.path, &*home.owner), ("/root", "root"));
    sandbox.end().await;
}

#[tokio::test]
async fn folders_are_made_listed_moved_and_removed() {
    let host = host!();
    let sandbox = host.start("a").await;
    assert_eq!(sandbox.call().await.make_folder(at("/opt/new/deep")).await.unwrap().mode, 0o40755);
    let again = sandbox.call().await.make_folder(at("/opt/new")).await;
    assert_eq!(again.unwrap_err().kind, ErrorKind::Exists);
    assert_eq!(list(&sandbox, "/opt", 1).await, ["/opt/gone", "/opt/kept", "/opt/new"]);
    // This folder is the image's, which an overlay cannot rename.
    sandbox.call().await.rename(at("/opt/kept"), "/opt/to/it".into()).await.unwrap();
    for path in ["/opt/gone", "/opt/never"] {
        sandbox.call().await.remove(at(path)).await.unwrap();
    }
    let left = ["/opt/new", "/opt/new/deep", "/opt/to", "/opt/to/it"];
    assert_eq!(list(&sandbox, "/opt", 2).await, left);
    assert_eq!(sandbox.sh("cat /opt/to/it/*").await, "ab");
    let missing = sandbox.call().await.rename(at("/opt/kept"), "/x".into()).await;
    assert_eq!(missing.unwrap_err().kind, ErrorKind::NotFound);
    sandbox.end().await;
}

#[tokio::test]
async fn a_watch_reports_changes_and_only_a_recursive_one_follows_new_folders() {
    use ChangeKind::*;
    let host = host!();
    let sandbox = host.start("a").await;
    let mut flat = sandbox.call().await.watch(at("/tmp"), false).await.unwrap();
    let mut deep = sandbox.call().await.watch(at("/tmp"), true).await.unwrap();
    sandbox.sh("mkdir /tmp/d").await;
    assert_eq!(deep.next().await.unwrap().entry.unwrap().path, "/tmp/d");
    sandbox.write("/tmp/d/f", b"x").await.unwrap();
    sandbox.sh("mv /tmp/d/f /tmp/g; rm /tmp/g").await;
    let inner = [("d/f", Create), ("d/f", Chmod), ("d/f", Write), ("d/f", Rename)];
    let outer = [("g", Create), ("g", Remove)];
    for (watch, first) in [(&mut deep, &inner[..]), (&mut flat, &[("d", Create)])] {
        for expected in first.iter().chain(&outer) {
            let change = watch.next().await.unwrap();
            assert_eq!((&*change.name, change.kind), *expected);
        }
    }
    for (path, kind) in [("/missing", ErrorKind::NotFound), ("/etc/passwd", ErrorKind::Invalid)] {
        assert_eq!(sandbox.call().await.watch(at(path), true).await.err().unwrap().kind, kind);
    }
    sandbox.end().await;
}
