//! The keys that the server accepts, and whose each is. Only their hashes are kept. A key that the
//! server makes has 160 random bits, so a quick hash without salt is enough.

mod file;

use std::num::NonZeroU32;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::Duration;

use jiff::Timestamp;
use ring::digest::{SHA256, digest};
use ring::rand::{SystemRandom, generate};
use rustc_hash::FxHashMap;
use sandtable_config::error::Error;
use sandtable_model::scenario::Scenario;

use self::file::KeyFile;
pub use self::file::{Owner, Record};
use crate::rate::RateLimit;
use crate::templates::Project;

/// A key that the server makes is this prefix and so many hexadecimal digits, as E2B's are.
pub const PREFIX: &str = "e2b_";
pub const DIGITS: usize = 40;
/// The name of the one project of a scenario that has none.
const DEFAULT_PROJECT: &str = "default";
const MOST_STORED: usize = 10_000;
/// What another server does to the file takes effect here within this time.
const REREAD: Duration = Duration::from_secs(1);

pub struct Keys {
    projects: Vec<String>,
    /// The requests a second that each key may make.
    pub(crate) rate: NonZeroU32,
    file: KeyFile,
    /// What the file held when it was last read. Whoever changes the keys holds this lock.
    stored: Mutex<Vec<Record>>,
    by_hash: RwLock<FxHashMap<[u8; 32], Arc<Key>>>,
}

pub struct Key {
    pub record: Record,
    /// The position of its project, if it is a project's and the scenario has that project.
    pub(crate) project: Option<Project>,
    pub(crate) rate: RateLimit,
    /// Whether it outlasts this run.
    pub is_stored: bool,
}

impl Keys {
    /// Reads the stored keys, and keeps up with the file from then on. It writes nothing.
    pub fn open(path: &Path, scenario: &Scenario, rate: NonZeroU32) -> Result<Arc<Self>, Error> {
        let mut projects: Vec<_> = scenario.projects.iter().map(|it| it.name.clone()).collect();
        projects.extend(projects.is_empty().then(|| DEFAULT_PROJECT.into()));
        let (file, stored, by_hash) = (KeyFile::at(path), Mutex::default(), RwLock::default());
        let keys = Arc::new(Self { projects, rate, file, stored, by_hash });
        keys.reread()?;
        let weak = Arc::downgrade(&keys);
        std::thread::spawn(move || {
            // While the file cannot be read, the keys stay as they were.
            while weak.upgrade().map(|keys| keys.reread()).is_some() {
                std::thread::sleep(REREAD);
            }
        });
        Ok(keys)
    }

    /// Returns the names of the projects, of which there is at least one.
    pub fn projects(&self) -> &[String] {
        &self.projects
    }

    pub fn project(&self, name: &str) -> Option<Project> {
        self.projects.iter().position(|it| it == name).map(Project)
    }

    pub fn identify(&self, secret: &str) -> Option<Arc<Key>> {
        let hash = hash(secret);
        self.by_hash.read().unwrap_or_else(PoisonError::into_inner).get(&hash).cloned()
    }

    /// Accepts a key that the user chose, for this run. One that is known already stays as it is.
    pub fn accept(&self, secret: &str, owner: Owner, name: &str) -> Arc<Key> {
        self.insert(Record { suffix: String::new(), ..Record::new(secret, owner, name) }, false)
    }

    /// Makes the key that a start shows. It is stored if its owner has no stored key yet.
    pub fn make_at_start(&self, owner: Owner) -> Result<(String, Arc<Key>), Error> {
        let secret = new_secret();
        let record = Record::new(&secret, owner, "made at a start");
        self.change(|stored| {
            if stored.iter().all(|it| it.owner != record.owner) {
                stored.push(record.clone());
            }
        })?;
        Ok((secret, self.insert(record, false)))
    }

    /// Makes a key and stores it, unless the file holds its limit of keys.
    pub fn make(&self, owner: Owner, name: &str) -> Result<Option<(String, Record)>, Error> {
        let secret = new_secret();
        let record = Record::new(&secret, owner, name);
        self.change(|stored| {
            (stored.len() < MOST_STORED).then(|| {
                stored.push(record.clone());
                (secret, record)
            })
        })
    }

    /// Returns an owner's keys, the oldest first.
    pub fn list(&self, owner: &Owner) -> Vec<Arc<Key>> {
        let all = self.by_hash.read().unwrap_or_else(PoisonError::into_inner);
        let mut keys: Vec<_> =
            all.values().filter(|it| it.record.owner == *owner).cloned().collect();
        keys.sort_by_key(|key| key.record.created_at);
        keys
    }

    /// Revokes one of an owner's keys, and returns whether there was such a key.
    pub fn revoke(&self, owner: &Owner, id: &str) -> Result<bool, Error> {
        let is_it = |record: &Record| record.id == id && record.owner == *owner;
        let stored = self.change(|stored| stored.extract_if(.., |it| is_it(it)).count())?;
        let mut all = self.by_hash.write().unwrap_or_else(PoisonError::into_inner);
        Ok(stored + all.extract_if(|_, key| is_it(&key.record)).count() > 0)
    }

    /// Applies an edit to what the file holds at this moment, so that no other server's is lost.
    fn change<T>(&self, edit: impl FnOnce(&mut Vec<Record>) -> T) -> Result<T, Error> {
        let mut stored = self.stored.lock().unwrap_or_else(PoisonError::into_inner);
        let _lock = self.file.lock()?;
        let before = self.file.read()?;
        let mut after = before.clone().unwrap_or_else(|| stored.clone());
        let result = edit(&mut after);
        if before.as_ref() != Some(&after) {
            self.file.write(&after)?;
        }
        self.adopt(&mut stored, after);
        Ok(result)
    }

    fn reread(&self) -> Result<(), Error> {
        let mut stored = self.stored.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(records) = self.file.read()?.filter(|records| *records != *stored) {
            self.adopt(&mut stored, records);
        }
        Ok(())
    }

    /// Makes these the stored keys. Each that stays keeps its count of requests.
    fn adopt(&self, stored: &mut Vec<Record>, records: Vec<Record>) {
        let by_hash: FxHashMap<_, _> = records.iter().map(|it| (it.sha256, it)).collect();
        (self.by_hash.write().unwrap_or_else(PoisonError::into_inner))
            .retain(|hash, key| !key.is_stored || by_hash.get(hash) == Some(&&key.record));
        records.iter().for_each(|record| _ = self.insert(record.clone(), true));
        *stored = records;
    }

    /// Returns the key with this record's hash, and adds it if there is none.
    fn insert(&self, record: Record, is_stored: bool) -> Arc<Key> {
        let mut all = self.by_hash.write().unwrap_or_else(PoisonError::into_inner);
        let key = all.entry(record.sha256).or_insert_with(|| {
            let project = match &record.owner {
                Owner::Admin => None,
                Owner::Project(name) => self.project(name),
            };
            Arc::new(Key { record, project, rate: RateLimit::new(self.rate), is_stored })
        });
        key.clone()
    }
}

impl Record {
    fn new(secret: &str, owner: Owner, name: &str) -> Self {
        let d = random_digits();
        // E2B's ids of keys are UUIDs of version 4.
        let id =
            format!("{}-{}-4{}-8{}-{}", &d[..8], &d[8..12], &d[12..15], &d[15..18], &d[18..30]);
        let suffix = secret.get(secret.len().saturating_sub(4)..).unwrap_or_default().into();
        Self {
            id,
            name: name.into(),
            owner,
            sha256: hash(secret),
            suffix,
            created_at: Timestamp::now(),
        }
    }
}

impl std::fmt::Display for Owner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Admin => write!(f, "the admin"),
            Self::Project(name) => write!(f, "the project `{name:.200}`"),
        }
    }
}

fn hash(secret: &str) -> [u8; 32] {
    *digest(&SHA256, secret.as_bytes()).as_ref().first_chunk().expect("the hash has 32 bytes")
}

fn new_secret() -> String {
    PREFIX.to_owned() + &random_digits()
}

fn random_digits() -> String {
    let bytes = generate::<[u8; DIGITS / 2]>(&SystemRandom::new()).expect("the system has entropy");
    bytes.expose().iter().map(|byte| format!("{byte:02x}")).collect()
}
