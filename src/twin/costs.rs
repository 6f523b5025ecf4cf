//! What each shell command of a real run was measured to cost.

use std::path::Path;

use sandtable_real::journal::{Finished, Operation, Record};
use sandtable_real::protocol::ShellResult;

use super::reading;
use crate::error::Error;
use crate::folder::Costs;
use crate::scenario::Scenario;

/// Reads the costs in a separate pass over the journal, because an abandoned command reports its
/// cost only after the model has ended it.
pub fn read(scenario: &Scenario, journal: &Path) -> Result<Costs, Error> {
    let mut costs = Costs::new();
    if !scenario.model.workloads.iter().any(|workload| workload.has_texts()) {
        return Ok(costs);
    }
    reading::read(scenario, reading::open(journal)?, (), |entry| {
        if let Some(&Record::Finished(Finished { label, operation: Operation::Exec(step), .. })) =
            entry.facts.first()
            && let Some(ran) = &entry.annotations.ran
        {
            costs.insert((label, step), ShellResult { output: String::new(), ..ran.clone() });
        }
    })?;
    Ok(costs)
}
