//! Turns a command's cost into a line of shell. CPU work is a fixed number of rounds of a loop, so
//! contention lengthens it.

use std::time::Duration;

use sandtable_model::api::Work;
use sandtable_model::units::Span;

/// A simulated service executes nothing, so there a round stands for a microsecond.
pub const NOMINAL_RATE: u64 = 1_000_000;
/// The rounds must take this much longer than an empty loop, for the network's jitter not to matter.
const TELLING: Duration = Duration::from_millis(500);

/// Returns the line for some work, where one core does `rate` rounds a second.
pub fn line(Work { cpu, wait, threads }: Work, rate: u64) -> String {
    let each = rounds((cpu.seconds() * rate as f64 / f64::from(threads.max(1))).round() as u64);
    let work = match threads {
        ..2 => each,
        _ => format!("t=0; while [ $t -lt {threads} ]; do t=$((t+1)); ({each}) & done; wait"),
    };
    match (cpu, wait) {
        (Span::ZERO, _) => format!("sleep {}", wait.seconds()),
        (_, Span::ZERO) => work,
        _ => format!("{work}; sleep {}", wait.seconds()),
    }
}

/// Measures the rounds in a second, given what times a line. Returns `None` if more rounds take no
/// longer. Each time is the least of three, since a disturbance only ever adds.
pub async fn rate<F, E>(time: impl Fn(String) -> F) -> Result<Option<u64>, E>
where
    F: Future<Output = Result<Duration, E>>,
{
    let mut empty = None;
    for count in [0].into_iter().chain((14..32).step_by(2).map(|power| 1u64 << power)) {
        let mut least = Duration::MAX;
        for _ in 0..3 {
            least = least.min(time(rounds(count)).await?);
        }
        let took = least.saturating_sub(*empty.get_or_insert(least));
        if took >= TELLING {
            return Ok(Some((count as f64 / took.as_secs_f64()).round() as u64));
        }
    }
    Ok(None)
}

fn rounds(count: u64) -> String {
    format!("i=0; while [ $i -lt {count} ]; do i=$((i+1)); done")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[cfg(unix)]
    #[test]
    fn a_shell_does_the_same_rounds_however_many_threads_share_them() {
        for threads in [1, 3] {
            let work = Work { cpu: Span(2 * Span::SECOND.0), wait: Span::MILLISECOND, threads };
            let line = line(work, 6).replace("do i=", "do echo; i=");
            let ran = std::process::Command::new("sh").args(["-c", &line]).output().unwrap();
            assert_eq!((ran.status.code(), ran.stdout.len()), (Some(0), 2 * 6), "{line}");
            assert!(line.ends_with("; sleep 0.001"));
        }
    }

    #[tokio::test]
    async fn the_rate_leaves_out_what_an_empty_command_takes() {
        for (microseconds, expected) in [(4, Some(250_000)), (0, None)] {
            let time = |line: String| async move {
                let count: u64 = line.split(' ').find_map(|word| word.parse().ok()).unwrap();
                Ok::<_, ()>(Duration::from_micros(900_000 + count * microseconds))
            };
            assert_eq!(rate(time).await, Ok(expected));
        }
    }
}
