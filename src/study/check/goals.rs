//! Whether single runs meet the goals often enough, by the test that a plan's answer has passed.

use super::{FEWEST_SEEDS, MOST_SEEDS, Question, extend};
use crate::error::Error;
use crate::results::Summary;
use crate::study::reliability::{Evidence, Reliability};
use crate::study::{Runner, Standing};
use crate::words;

/// Returns each goal's standing, and a warning if a pass is in doubt. It adds to `runs` as it
/// needs, and its verdict does not depend on how many there were.
pub fn judge(
    question: &Question<'_>,
    runner: Runner<'_>,
    runs: &mut Vec<Summary>,
) -> Result<(Vec<Standing>, Option<String>), Error> {
    if question.scenario.goals.is_empty() {
        return Ok((Vec::new(), None));
    }
    let share = question.share_of_runs;
    let most_seeds = question.seeds.unwrap_or(MOST_SEEDS.max(Reliability::seeds_needed(share, 3)));
    let test = Reliability { share, most_seeds };
    let mut count = question.seeds.unwrap_or(FEWEST_SEEDS);
    let (evidence, met) = loop {
        extend(runner, question.scenario, runs, count)?;
        let missed: Vec<_> = (0..count).filter(|at| runs[*at].goals_met == Some(false)).collect();
        count = match test.weigh(count, &missed) {
            Evidence::Needs(more) => more,
            Evidence::Undecided if count < most_seeds => most_seeds.min(2 * count),
            evidence => break (evidence, count - missed.len()),
        };
    };
    // A gate must decide, so where the test cannot, the share that was seen does.
    let is_enough = |met: usize| met as f64 >= share * count as f64 - 1e-9;
    let passes = evidence == Evidence::Shown || evidence != Evidence::Refuted && is_enough(met);
    let mut goals = Standing::of(&runs[..count].iter().collect::<Vec<_>>());
    // If no goal is missed too often by itself, all that were ever missed share the blame.
    let has_a_culprit = goals.iter().any(|goal| !is_enough(goal.seeds_met));
    for goal in &mut goals {
        goal.met |= passes || has_a_culprit && is_enough(goal.seeds_met);
    }
    let is_shown = evidence == Evidence::Shown && test.share_shown() >= share;
    let doubt = (passes && !is_shown).then(|| {
        format!(
            "{met} of {} met every goal, which does not show with confidence that {} of runs do. \
             More seeds could.",
            words::several(count as u64, "seed"),
            words::percent(share)
        )
    });
    Ok((goals, doubt))
}
