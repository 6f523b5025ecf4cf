use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sandtable_e2b::filesystem::EventType::{self, Remove};

use super::tree::{LINK_BYTES, NODE_BYTES};
use super::watch::{MOST_EVENTS, MOST_WATCHERS};
use super::*;

const KIB: u64 = 1024;
const PLENTY: u64 = 1 << 30;

fn writer(storage: u64, capacity: u64) -> Writer {
    let (user, budget) = (User::parse(None).unwrap(), Budget::new(storage));
    Writer { user, now: Timestamp::UNIX_EPOCH, budget, capacity }
}

fn path(text: &str) -> Path {
    User::parse(None).unwrap().resolve(text).unwrap()
}

fn file(size: usize) -> File {
    File { contents: vec![7; size].into(), metadata: Arc::default() }
}

fn status<T>(result: Result<T, Refusal>) -> u16 {
    result.map_or_else(|refusal| refusal.status.as_u16(), |_| 200)
}

fn has_left(writer: &Writer, bytes: u64) -> bool {
    writer.budget.charge(bytes as usize).is_ok_and(|_held| writer.budget.charge(1).is_err())
}

fn watch(directory: &str, is_recursive: bool) -> Watch {
    Watch { directory: path(directory), is_recursive, includes_entry: true }
}

#[test]
fn a_path_starts_at_its_users_home_and_has_limits() {
    let resolve = |user, text: &str| User::parse(user)?.resolve(text).map(|it| it.to_string());
    for (user, text, expected) in [
        (None, "", "/home/user"),
        (None, "~/a//b/./", "/home/user/a/b"),
        (None, "~a", "/home/user/~a"),
        (Some("root"), "a", "/root/a"),
        (Some("agent"), "~", "/home/agent"),
        (None, "../../../..", "/"),
    ] {
        assert_eq!(resolve(user, text).unwrap(), expected);
    }
    let long = format!("/{}", "a".repeat(255));
    assert!(resolve(None, &long.repeat(16)).is_ok() && resolve(None, &"/a".repeat(64)).is_ok());
    for text in [long.repeat(16) + "/a", long + "a", "/a".repeat(65), "a\0".into()] {
        assert_eq!(status(resolve(None, &text)), 400);
    }
    assert_eq!(status(resolve(Some(".."), "a")), 400);
}

#[test]
fn a_move_cannot_make_a_path_too_deep() {
    let (mut disk, writer) = (Disk::default(), writer(PLENTY, PLENTY));
    disk.make_dir(&path(&"/a".repeat(63)), &writer).unwrap();
    assert_eq!(status(disk.rename(&path("/a"), &path("/b/b/b"), &writer)), 400);
    assert_eq!(status(disk.rename(&path("/a"), &path("/b/b"), &writer)), 200);
}

#[test]
fn a_disk_holds_exactly_its_capacity_and_its_count_of_entries() {
    // The image has five directories, and the file's entry takes the sixth KiB.
    let (mut disk, small) = (Disk::default(), writer(PLENTY, 10 * KIB));
    assert_eq!(status(disk.write(&path("a"), file(4097), &small)), 507);
    assert_eq!(status(disk.write(&path("a"), file(4096), &small)), 200);
    assert_eq!(status(disk.write(&path("a"), file(4096), &small)), 200);
    assert_eq!(status(disk.make_dir(&path("b"), &small)), 507);
    let large = writer(PLENTY, PLENTY);
    let made = (0..).take_while(|it| disk.make_dir(&path(&it.to_string()), &large).is_ok());
    assert_eq!(made.count(), 50_000 - 6);
}

#[test]
fn a_clone_is_free_until_it_writes_and_then_pays_for_the_directories_that_it_copies() {
    let (mut disk, writer) = (Disk::default(), writer(PLENTY, PLENTY));
    assert!(Arc::ptr_eq(&disk.root, &Disk::default().root));
    (0..100).for_each(|it| _ = disk.write(&path(&format!("/tmp/{it}")), file(0), &writer));
    // `/` has three entries, and `/tmp` a hundred.
    let (directories, files) = (2 * NODE_BYTES + 103 * LINK_BYTES, 100 * NODE_BYTES);
    let mut clone = disk.clone();
    assert!(has_left(&writer, PLENTY - (directories + files) as u64));
    clone.write(&path("/tmp/0"), file(0), &writer).unwrap();
    assert!(has_left(&writer, PLENTY - (2 * directories + files + NODE_BYTES) as u64));
}

#[test]
fn a_watcher_hears_of_its_own_directory_and_a_clone_has_none() {
    let (mut disk, writer) = (Disk::default(), writer(PLENTY, PLENTY));
    let [flat, deep, inner] = [("/tmp", false), ("/tmp", true), ("/tmp/a", false)]
        .map(|(at, is_deep)| disk.watchers.create(watch(at, is_deep), &writer.budget).unwrap());
    disk.write(&path("/tmp/a/f"), file(1), &writer).unwrap();
    disk.write(&path("/tmpx"), file(1), &writer).unwrap();
    disk.rename(&path("/tmp/a/f"), &path("/tmp/a/g"), &writer).unwrap();
    assert_eq!(status(disk.clone().watchers.poll(&deep)), 404);
    disk.remove(&path("/tmp/a"), &writer).unwrap();
    let mut heard = |id: &str| -> (Vec<EventType>, String) {
        let events = disk.watchers.poll(id).unwrap();
        events.iter().map(|it| (it.event.r#type, it.event.name.clone() + " ")).unzip()
    };
    let all = vec![Create, Create, Chmod, Write, Rename, Create, Remove, Remove];
    assert_eq!(heard(&flat), (vec![Create, Remove], "a a ".into()));
    assert_eq!(heard(&deep), (all.clone(), "a a/f a/f a/f a/f a/g a/g a ".into()));
    assert_eq!(heard(&inner), (all, ". f f f f g g . ".into()));
    assert_eq!(heard(&inner).0, []);
}

#[test]
fn watchers_and_their_queues_are_bounded_and_a_loss_is_told() {
    let (mut disk, writer) = (Disk::default(), writer(PLENTY, PLENTY));
    disk.write(&path("a"), file(0), &writer).unwrap();
    let id = disk.watchers.create(watch("~", false), &writer.budget).unwrap();
    let mut stream = || disk.watchers.stream(watch("~", false), &writer.budget);
    let streams: Vec<_> = std::iter::from_fn(|| stream().ok()).collect();
    assert_eq!(streams.len(), MOST_WATCHERS - 1);
    drop(streams);
    let mut events = stream().unwrap();
    (0..=MOST_EVENTS).for_each(|_| _ = disk.write(&path("a"), file(0), &writer));
    let statuses: Vec<_> = std::iter::from_fn(|| events.try_recv().ok()).map(status).collect();
    assert_eq!(statuses, [vec![200; MOST_EVENTS], vec![507]].concat());
    assert_eq!(status(disk.watchers.poll(&id)), 507);
    drop(disk);
    assert!(has_left(&writer, PLENTY));
}

#[test]
fn one_removal_makes_no_more_events_than_one_queue_holds() {
    let (mut disk, writer) = (Disk::default(), writer(PLENTY, PLENTY));
    (1..MOST_EVENTS / 2).for_each(|it| _ = disk.make_dir(&path(&format!("a/{it}")), &writer));
    let ids = [(); 3].map(|()| disk.watchers.create(watch("~", true), &writer.budget).unwrap());
    disk.remove(&path("a"), &writer).unwrap();
    let heard = ids.map(|id| disk.watchers.poll(&id).ok().map(|events| events.len()));
    assert_eq!(heard, [Some(MOST_EVENTS / 2), Some(MOST_EVENTS / 2), None]);
}

/// Every path of a disk but the root, with the size of each file.
type Listing = BTreeMap<String, Option<usize>>;

#[derive(Clone, Debug)]
enum Step {
    Write(String, usize),
    MakeDir(String),
    Rename(String, String),
    Remove(String),
    CloneTo(usize),
}

fn listing(disk: &Disk) -> Listing {
    let all = disk.get(&Path::default()).unwrap().descendants(usize::MAX);
    all.map(|it| (it.path.to_string(), it.contents().ok().map(|it| it.len()))).collect()
}

fn bytes_of(listing: &Listing) -> u64 {
    listing.values().fold(KIB, |sum, size| sum + KIB + size.unwrap_or(0) as u64)
}

/// Returns what a step makes of a listing when nothing is short, or `None` if the step is wrong.
fn expected(mut all: Listing, step: &Step) -> Option<Listing> {
    let is_in = |path: &str, top: &str| format!("{path}/").starts_with(&format!("{top}/"));
    let put = |all: &mut Listing, path: &str, size: Option<usize>| {
        let mut parents = path.match_indices('/').skip(1).map(|(at, _)| path[..at].to_owned());
        let is_open = parents.all(|parent| all.entry(parent).or_default().is_none());
        let old = all.insert(path.into(), size);
        (is_open && old.is_none_or(|old| old.is_some() && size.is_some())).then_some(())
    };
    match step {
        Step::Write(path, size) => put(&mut all, path, Some(*size))?,
        Step::MakeDir(path) => put(&mut all, path, None)?,
        Step::Remove(path) => all.retain(|it, _| !is_in(it, path)),
        Step::Rename(from, to) if from == to => _ = all.get(from)?,
        Step::Rename(from, to) if is_in(to, from) || !all.contains_key(from) => return None,
        Step::Rename(from, to) => {
            for (path, size) in all.clone().iter().filter(|(it, _)| is_in(it, from)) {
                put(&mut all, &path.replacen(from, to, 1), *size)?;
            }
            all.retain(|it, _| !is_in(it, from));
        }
        Step::CloneTo(_) => {}
    }
    Some(all)
}

fn steps() -> impl Strategy<Value = Vec<(usize, Step)>> {
    let name = prop::sample::select(&["/a", "/ab", "/tmp"][..]);
    let path = prop::collection::vec(name, 1..4).prop_map(|names| names.concat());
    let step = prop_oneof![
        (path.clone(), 0..3000usize).prop_map(|(path, size)| Step::Write(path, size)),
        path.clone().prop_map(Step::MakeDir),
        (path.clone(), path.clone()).prop_map(|(from, to)| Step::Rename(from, to)),
        path.prop_map(Step::Remove),
        (0..3usize).prop_map(Step::CloneTo),
    ];
    prop::collection::vec((0..3usize, step), 0..80)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn clones_act_as_separate_lists_of_paths_and_every_byte_comes_back(
        steps in steps(),
        storage in prop_oneof![Just(PLENTY), 0..30 * KIB],
        capacity in 5 * KIB..30 * KIB,
    ) {
        let (mut disks, writer) = (<[Disk; 3]>::default(), writer(storage, capacity));
        let mut listings = disks.each_ref().map(listing);
        _ = disks[0].watchers.create(watch("/", true), &writer.budget);
        for (at, step) in steps {
            let answer = match &step {
                Step::Write(to, size) => status(disks[at].write(&path(to), file(*size), &writer)),
                Step::MakeDir(to) => status(disks[at].make_dir(&path(to), &writer)),
                Step::Rename(from, to) => status(disks[at].rename(&path(from), &path(to), &writer)),
                Step::Remove(it) => status(disks[at].remove(&path(it), &writer)),
                Step::CloneTo(to) => {
                    (disks[*to], listings[*to]) = (disks[at].clone(), listings[at].clone());
                    200
                }
            };
            let after = expected(listings[at].clone(), &step).filter(|it| bytes_of(it) <= capacity);
            // A small budget may refuse any step, which must then change nothing.
            if answer != 507 || storage == PLENTY {
                prop_assert_eq!(answer == 200, after.is_some(), "{:?} gave {}", step, answer);
                after.into_iter().for_each(|after| listings[at] = after);
            }
            prop_assert_eq!(&disks.each_ref().map(listing), &listings);
            prop_assert_eq!(disks[at].used(), bytes_of(&listings[at]));
        }
        drop(disks);
        prop_assert!(has_left(&writer, storage));
    }
}
