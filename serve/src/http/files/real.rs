//! What a guest agent says of files, in the forms of `envd`.

use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use sandtable_e2b::filesystem::{EntryInfo, EventType, FileType, FilesystemEvent};
use sandtable_guest::{Change, ChangeKind, Download, Entry, FileKind, Listing, Watch};
use sandtable_real::protocol::Channel;

use super::{Chunks, Items};
use crate::disk::Feed;
use crate::refusal::Refusal;

pub fn info(entry: Entry) -> EntryInfo {
    let Entry { path, kind, size, mode, owner, group, modified, target, metadata } = entry;
    // The letters are those of Go's `FileMode`, in which `envd` is written.
    let (r#type, letter) = match kind {
        FileKind::File => (FileType::File, '-'),
        FileKind::Folder => (FileType::Directory, 'd'),
        FileKind::Symlink => (FileType::Symlink, 'L'),
        FileKind::Other => (FileType::Other, '?'),
    };
    let bits = "rwxrwxrwx".chars().zip((0..9).rev());
    let bits = bits.map(|(letter, bit)| if mode >> bit & 1 == 1 { letter } else { '-' });
    EntryInfo {
        name: path.rsplit('/').find(|name| !name.is_empty()).unwrap_or("/").into(),
        r#type,
        path,
        size,
        mode: mode & 0o777,
        permissions: [if target.is_some() { 'L' } else { letter }]
            .into_iter()
            .chain(bits)
            .collect(),
        owner,
        group,
        modified_time: Timestamp::from_nanosecond(modified.into()).unwrap_or_default(),
        symlink_target: target,
        metadata: metadata.into_iter().collect(),
    }
}

/// Returns the entries of a listing. It waits for the first, which says whether the folder exists.
pub async fn entries(mut listing: Listing<Channel>) -> Result<Items<'static, EntryInfo>, Refusal> {
    let first = listing.next().await?;
    let entries = stream::try_unfold((first, listing), async |(entry, mut listing)| {
        let Some(entry) = entry else { return Ok(None) };
        Ok(Some((info(entry), (listing.next().await?, listing))))
    });
    Ok(entries.boxed())
}

pub fn contents(download: Download<Channel>) -> Chunks<'static> {
    let chunks = stream::try_unfold(download, async |mut download| {
        Ok(download.next().await?.map(|chunk| (chunk.into(), download)))
    });
    chunks.boxed()
}

/// Reports changes to a watcher, for as long as both it and its sandbox exist.
pub async fn report(mut changes: Watch<Channel>, includes_entry: bool, feed: Feed) {
    let event = |Change { name, kind, entry }| {
        let r#type = match kind {
            ChangeKind::Create => EventType::Create,
            ChangeKind::Write => EventType::Write,
            ChangeKind::Remove => EventType::Remove,
            ChangeKind::Rename => EventType::Rename,
            ChangeKind::Chmod => EventType::Chmod,
        };
        FilesystemEvent { name, r#type, entry: entry.filter(|_| includes_entry).map(info) }
    };
    loop {
        let change =
            tokio::select! { change = changes.next() => change, () = feed.closed() => return };
        if !feed.send(change.map(event).map_err(Refusal::from)).await {
            return;
        }
    }
}
