//! How layers add up.

use std::io::read_to_string;

use sandtable_oci::{Digest, Image, Limits, Result, flatten};
use tar::{EntryType, Header};

use crate::fixture::{SURVIVORS, Tar, assert_refused, deletions, store};

/// Flattens the tars, and returns each entry's name, header, and data or link.
fn flattened(tars: &[Vec<u8>]) -> Result<Vec<(String, Header, String)>> {
    let ((_folder, store), limits) = (store(), Limits::default());
    let layers: Result<Vec<_>> =
        tars.iter().map(|it| store.add_layer(&it[..], None, &limits)).collect();
    let mut flat = Vec::new();
    flatten(&layers?, &mut flat, &limits)?;
    let text = |bytes: &[u8]| String::from_utf8(bytes.into()).unwrap();
    let mut archive = tar::Archive::new(&flat[..]);
    let entries = archive.entries()?.map(Result::unwrap).map(|entry| {
        let link = text(&entry.link_name_bytes().unwrap_or_default());
        (text(&entry.path_bytes()), entry.header().clone(), link + &read_to_string(entry).unwrap())
    });
    Ok(entries.collect())
}

#[test]
fn flattening_applies_every_deletion() {
    let (folders, files): (Vec<_>, Vec<_>) =
        flattened(&deletions()).unwrap().into_iter().partition(|it| it.1.entry_type().is_dir());
    let mut files: Vec<_> = files.iter().map(|(name, _, data)| format!("{name}={data}")).collect();
    files.sort();
    assert_eq!(files.join(" "), SURVIVORS);
    let folders: Vec<_> = folders.into_iter().map(|folder| folder.0).collect();
    assert_eq!(folders, ["./", "d/", "late/", "opaque/", "remade/", "to-folder/"]);
}

#[test]
fn flattening_keeps_owners_setuid_and_links() {
    let (long, target) = ("n".repeat(200), "..//t/".repeat(40));
    let tar = Tar::default().entry(EntryType::Regular, "a", 0o4755, "", b"sudo");
    let entries = flattened(&[tar.link("b", "a").link("c", "b").symlink(&long, &target).end()]);
    let entries = &entries.unwrap()[1..];
    let found: Vec<_> =
        entries.iter().map(|(name, it, data)| (&name[..], it.entry_type(), &data[..])).collect();
    let (file, link, symlink) = (EntryType::Regular, EntryType::Link, EntryType::Symlink);
    assert_eq!(
        found,
        [("a", file, "sudo"), ("b", link, "a"), ("c", link, "a"), (&long, symlink, &target)]
    );
    assert_eq!((entries[0].1.mode().unwrap(), entries[0].1.uid().unwrap()), (0o4755, 1000));
}

#[test]
fn flattening_puts_nothing_beneath_a_symlink() {
    let link = || Tar::default().symlink("a", "/etc");
    assert_refused(flattened(&[link().file("a/b", "").end()]), "\"a/b\"");
    let entries = flattened(&[link().end(), Tar::default().file("a/b", "").end()]).unwrap();
    assert_eq!(entries.into_iter().map(|entry| entry.0).collect::<Vec<_>>(), ["./", "a/", "a/b"]);
}

#[test]
fn an_image_drops_the_layers_that_a_repeat_or_an_opaque_root_hides() {
    let ((_folder, store), mut image) = (store(), Image::default());
    let [a, b, opaque] = ["a", "b", ".wh..wh..opq"].map(|name| Tar::default().file(name, "").end());
    for (tar, stack) in
        [(&a, vec![&a]), (&b, vec![&a, &b]), (&a, vec![&b, &a]), (&opaque, vec![&opaque])]
    {
        image.push(store.add_layer(&tar[..], None, &Limits::default()).unwrap());
        let found = image.layers.iter().map(|layer| layer.diff_id.clone());
        assert!(found.eq(stack.into_iter().map(|tar| Digest::of(tar))));
    }
}
