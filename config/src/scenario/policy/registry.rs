//! The policies that a scenario can name: the built-in ones, and those that this program added.

use std::any::TypeId;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use sandtable_model::ids::NodeId;
use sandtable_model::placement::{self, BUILT_IN, PolicyMaker, Tuning};

use super::{Candidates, Foreign, Names, Options, Policy};
use crate::error::Error;
use crate::scenario::declare::Key;

#[derive(Clone, Copy)]
struct Registered {
    name: &'static str,
    takes: &'static str,
    of_type: TypeId,
    make: fn(&mut Options<'_>, Names) -> Result<PolicyMaker, Error>,
}

/// A user's policy, as the model calls it.
#[derive(Clone)]
struct UserPolicy<P>(P, Arc<Names>);

/// The registry serves the whole process, so that every command finds a policy wherever it reads a scenario.
static REGISTERED: Mutex<Vec<Registered>> = Mutex::new(Vec::new());

/// Lets every scenario that this process resolves from now on name the policy `P`. `takes` says in a
/// few words which node it takes, for `sim policies`.
///
/// It is an error if another policy has the name. Registering the same one again does nothing.
pub fn register<P: Policy>(name: &'static str, takes: &'static str) -> Result<(), Error> {
    let (mut all, of_type) = (registered(), TypeId::of::<P>());
    match all.iter().find(|known| known.name == name) {
        Some(known) if known.of_type == of_type => Ok(()),
        None if BUILT_IN.iter().all(|known| known.name != name) => {
            all.push(Registered { name, takes, of_type, make: maker::<P> });
            Ok(())
        }
        _ => Err(Error::input(format!("there is already a policy called `{name}`"))),
    }
}

/// Each policy's name and what it takes.
pub fn list() -> Vec<(&'static str, &'static str)> {
    let built_in = BUILT_IN.iter().map(|policy| (policy.name, policy.takes));
    built_in.chain(registered().iter().map(|policy| (policy.name, policy.takes))).collect()
}

/// Finds the policy `name`, which is the value of `key`, and lets it read its options.
pub fn named(
    name: &str,
    key: &Key<'_>,
    mut options: Options<'_>,
    (tuning, foreign): (Tuning, &[Foreign]),
    names: Names,
    notes: &mut Vec<String>,
) -> Result<PolicyMaker, Error> {
    if let Some(policy) = foreign.iter().find(|it| it.name == name) {
        return Ok(policy.maker(options.to_json(), names));
    }
    let mut known: Vec<_> = list().into_iter().map(|(name, _)| name).collect();
    known.extend(foreign.iter().map(|it| &*it.name));
    let at = key.choose("policy", name, &known)?;
    if let Some(policy) = BUILT_IN.get(at) {
        // This is only a note, so that one scenario can compare a user's policy with these.
        if !options.given.is_empty() {
            notes.push(format!("the policy {} takes no `scheduler.options`", policy.name));
        }
        return Ok(policy.tuned(tuning));
    }
    let policy = registered()[at - BUILT_IN.len()];
    let maker = (policy.make)(&mut options, names)?;
    options.refuse_unread(policy.name).map(|()| maker)
}

fn registered() -> MutexGuard<'static, Vec<Registered>> {
    REGISTERED.lock().unwrap_or_else(PoisonError::into_inner)
}

fn maker<P: Policy>(options: &mut Options<'_>, names: Names) -> Result<PolicyMaker, Error> {
    let policy = UserPolicy(P::new(options)?, Arc::new(names));
    Ok(Arc::new(move || Box::new(policy.clone())))
}

impl<P: Policy> placement::Policy for UserPolicy<P> {
    fn choose(&mut self, candidates: &mut placement::Candidates<'_>) -> Option<NodeId> {
        let mut candidates = Candidates { model: candidates.reborrow(), names: &self.1 };
        self.0.choose(&mut candidates).map(|node| node.id)
    }

    fn weighs_images(&self) -> bool {
        true
    }

    fn reads_telemetry(&self) -> bool {
        true
    }
}
