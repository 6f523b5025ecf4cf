//! The watchers of a disk, each of which queues the changes in one directory.

use std::sync::atomic::{AtomicU64, Ordering};

use hyper::StatusCode;
use sandtable_e2b::filesystem::{EventType, FilesystemEvent};
use tokio::sync::mpsc::{self, Receiver, Sender};

use super::path::{DEEPEST, Path};
use super::tree::{Entry, File};
use crate::budget::{Budget, Charge};
use crate::refusal::Refusal;

pub(super) const MOST_WATCHERS: usize = 16;
pub(super) const MOST_EVENTS: usize = 4096;
/// What a watcher and an event take beyond their text.
const WATCHER_BYTES: usize = 4096;
const EVENT_BYTES: usize = 1024;

/// What a client wants to hear of.
#[derive(Debug)]
pub struct Watch {
    pub directory: Path,
    pub is_recursive: bool,
    pub includes_entry: bool,
}

/// The events of a watcher. If one was lost, a refusal comes last.
pub type Events = Receiver<Result<Box<Queued>, Refusal>>;

#[derive(Debug)]
pub struct Queued {
    pub event: FilesystemEvent,
    _charge: Charge,
}

/// The way into a watcher's queue, for changes that happen in a real sandbox.
pub struct Feed {
    queue: Sender<Result<Box<Queued>, Refusal>>,
    budget: Budget,
}

#[derive(Debug, Default)]
pub struct Watchers(Vec<Watcher>);

#[derive(Debug)]
struct Watcher {
    watch: Watch,
    /// A watcher that has lost an event has none.
    queue: Option<Sender<Result<Box<Queued>, Refusal>>>,
    /// A watcher that is polled has an id, and its events wait here.
    polled: Option<(String, Events)>,
    _charge: Charge,
}

impl Watchers {
    /// Adds a watcher, which lasts until its events are dropped.
    pub fn stream(&mut self, watch: Watch, budget: &Budget) -> Result<Events, Refusal> {
        self.0.retain(|it| it.polled.is_some() || it.is_listening());
        if self.0.len() >= MOST_WATCHERS {
            let message = "the sandbox has its limit of 16 watchers";
            return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, message));
        }
        let _charge = budget.charge(WATCHER_BYTES + watch.directory.bytes())?;
        let (queue, events) = mpsc::channel(MOST_EVENTS + 1);
        self.0.push(Watcher { watch, queue: Some(queue), polled: None, _charge });
        Ok(events)
    }

    /// Adds a watcher that lasts until it is removed, and returns its id.
    pub fn create(&mut self, watch: Watch, budget: &Budget) -> Result<String, Refusal> {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let events = self.stream(watch, budget)?;
        let (id, last) = (format!("w{}", COUNT.fetch_add(1, Ordering::Relaxed)), self.0.len() - 1);
        self.0[last].polled = Some((id.clone(), events));
        Ok(id)
    }

    /// Returns the feed of the watcher that was added last.
    pub fn feed_newest(&self, budget: &Budget) -> Option<Feed> {
        Some(Feed { queue: self.0.last()?.queue.clone()?, budget: budget.clone() })
    }

    /// Takes the events that have queued up. A watcher that has lost one is refused from then on.
    pub fn poll(&mut self, id: &str) -> Result<Vec<Queued>, Refusal> {
        let at = self.position(id)?;
        match &mut self.0[at] {
            Watcher { queue: Some(_), polled: Some((_, events)), .. } => {
                std::iter::from_fn(|| events.try_recv().ok()).map(|it| Ok(*it?)).collect()
            }
            _ => Err(overflow()),
        }
    }

    pub fn remove(&mut self, id: &str) -> Result<(), Refusal> {
        self.position(id).map(|at| drop(self.0.remove(at)))
    }

    pub(super) fn tell(&mut self, kinds: &[EventType], entry: &Entry, budget: &Budget) {
        for watcher in &mut self.0 {
            kinds.iter().for_each(|kind| watcher.tell(*kind, entry, budget));
        }
    }

    /// Tells of the removal of all that was in a directory, the deepest first, and then of itself.
    /// To keep this short, all watchers together hear of no more events than one queue holds.
    pub(super) fn tell_removal(&mut self, removed: &Entry, budget: &Budget) {
        let mut left = MOST_EVENTS;
        for watcher in self.0.iter_mut().filter(|it| it.is_listening()) {
            let Watch { directory, is_recursive, .. } = &watcher.watch;
            let top = match directory.within(&removed.path) {
                Some(_) => (directory.names().skip(removed.path.names().count()))
                    .try_fold(removed.clone(), |entry, name| entry.child(name)),
                None => watcher.watch.name_of(&removed.path).map(|_| removed.clone()),
            };
            let Some(top) = top else { continue };
            let below = top.clone().descendants(if *is_recursive { DEEPEST } else { 1 });
            let all: Vec<_> = [top].into_iter().chain(below.take(left)).collect();
            match all.len() <= left {
                true => all.iter().rev().for_each(|it| watcher.tell(EventType::Remove, it, budget)),
                false => watcher.give_up(),
            }
            left = left.saturating_sub(all.len());
        }
    }

    fn position(&self, id: &str) -> Result<usize, Refusal> {
        let at = self.0.iter().position(|it| it.polled.as_ref().is_some_and(|it| it.0 == id));
        at.ok_or_else(|| Refusal::not_found("the watcher"))
    }
}

/// A watcher belongs to the client that made it, so a snapshot or a fork has none.
impl Clone for Watchers {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Feed {
    /// Waits until the watcher has gone.
    pub async fn closed(&self) {
        self.queue.closed().await;
    }

    /// Queues an event once there is room, or else a last refusal. Returns whether more may follow.
    pub async fn send(&self, event: Result<FilesystemEvent, Refusal>) -> bool {
        let queued = event.and_then(|event| {
            let bytes = EVENT_BYTES + serde_json::to_vec(&event).map_or(0, |json| json.len());
            Ok(Box::new(Queued {
                event,
                _charge: self.budget.charge(bytes).map_err(|_| overflow())?,
            }))
        });
        queued.is_ok() & self.queue.send(queued).await.is_ok()
    }
}

impl Watch {
    /// Returns what an event calls a path, if the path is watched.
    fn name_of<'a>(&self, path: &'a Path) -> Option<&'a str> {
        path.within(&self.directory).filter(|name| self.is_recursive || !name.contains('/'))
    }
}

impl Watcher {
    fn is_listening(&self) -> bool {
        self.queue.as_ref().is_some_and(|queue| !queue.is_closed())
    }

    fn give_up(&mut self) {
        self.queue.take().map(|queue| queue.try_send(Err(overflow())));
    }

    fn tell(&mut self, kind: EventType, entry: &Entry, budget: &Budget) {
        let (Some(queue), Some(name)) = (&self.queue, self.watch.name_of(&entry.path)) else {
            return;
        };
        let metadata = entry.node.file.as_ref().map_or(0, File::metadata_bytes);
        let charge = budget.charge(EVENT_BYTES + 2 * entry.path.bytes() + metadata);
        // The last place in the queue is kept for the refusal.
        let Some(_charge) = charge.ok().filter(|_| queue.capacity() > 1) else {
            return self.give_up();
        };
        let is_there = !matches!(kind, EventType::Remove | EventType::Rename);
        let entry = (self.watch.includes_entry && is_there).then(|| entry.info());
        let event = FilesystemEvent { name: name.into(), r#type: kind, entry };
        _ = queue.try_send(Ok(Box::new(Queued { event, _charge })));
    }
}

fn overflow() -> Refusal {
    let message = "the watcher has lost events: there were over 4,096, or `serve.storage` was full";
    Refusal::new(StatusCode::INSUFFICIENT_STORAGE, message)
}
