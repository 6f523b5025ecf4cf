//! Infers how far real commands on crowded cores are from processor sharing.

use super::inference::{Sample, Samples, mean, median};

/// A command that took less than this many times its CPU time had a core to itself.
const ALONE: f64 = 1.2;

/// Returns the service by which a short command falls behind the others, and the share of crowded
/// cores that no command gets.
pub fn lag_and_background(runs: &[Samples], cores: f64) -> [f64; 2] {
    let (mut short, mut lost) = (Vec::new(), Vec::new());
    for run in runs {
        let [own, rivals] = even_shares(run, cores);
        let all = || own.iter().chain(&rivals);
        let [due, used] = [0, 1].map(|at| all().map(|pair| pair[at]).sum::<f64>());
        lost.extend((used > 0.0).then(|| 1.0 - used / due));
        short.extend(own.iter().map(|[share, cpu]| share - cpu * due / used));
    }
    [mean(&short).clamp(0.0, 1.0), median(&lost).clamp(0.0, 0.5)]
}

/// Returns for each command, and for each rival, the service that even sharing would have given it
/// while it ran, and its CPU time. Those that met a create, a stop or no crowd are left out.
fn even_shares(run: &Samples, cores: f64) -> [Vec<[f64; 2]>; 2] {
    let commands = run.exec.iter().chain(&run.rivals);
    let mut changes = Vec::from_iter(commands.flat_map(|it| [(it.start(), 1.0), (it.end, -1.0)]));
    changes.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (mut running, mut served, mut latest) = (0.0, 0.0, 0.0);
    let service = Vec::from_iter(changes.iter().map(|&(time, change)| {
        served += (time - latest) * (cores / running).min(1.0);
        (running, latest) = (running + change, time);
        served
    }));
    let by = |time: f64| service[changes.partition_point(|(at, _)| *at < time)];
    let from = run.create.iter().map(|it| it.end).fold(0.0, f64::max);
    let to = run.stop.iter().map(Sample::start).fold(f64::INFINITY, f64::min);
    [&run.exec, &run.rivals].map(|commands| {
        let within = commands.iter().filter(|it| from <= it.start() && it.end <= to);
        let shares = within.map(|it| (it, by(it.end) - by(it.start())));
        let crowded = shares.filter(|(it, share)| it.wall > ALONE * share);
        crowded.map(|(it, share)| [share, it.cpu]).collect()
    })
}

/// Returns the share that each doubling of the threads on a core adds to the program's CPU time, and
/// the program's bytes. A command's time over its CPU time is the threads that shared its core.
pub fn refill(runs: &[Samples]) -> [f64; 2] {
    let slope = |run: &Samples| {
        let (alone, crowded): (Vec<&Sample>, Vec<_>) =
            run.exec.iter().chain(&run.rivals).partition(|it| it.wall < ALONE * it.cpu);
        let usual = median(&Vec::from_iter(alone.iter().map(|it| it.cpu)));
        let added: f64 = crowded.iter().map(|it| it.cpu / usual - 1.0).sum();
        let doublings: f64 = crowded.iter().map(|it| libm::log2(it.wall / it.cpu)).sum();
        Some(added / doublings).filter(|slope| slope.is_finite())
    };
    let bytes = Vec::from_iter(runs.iter().flat_map(|run| run.printed.clone()));
    [median(&Vec::from_iter(runs.iter().filter_map(slope))).clamp(0.0, 1.0), median(&bytes)]
}

impl Sample {
    fn start(&self) -> f64 {
        self.end - self.wall
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ran(start: f64, end: f64, cpu: f64) -> Sample {
        Sample { wall: end - start, cpu, launch: 0.0, end }
    }

    #[test]
    fn what_all_commands_lack_is_background_and_what_a_short_one_lacks_besides_is_lag() {
        // Of the core's 8 s the rival is due 6.5 and the command 1.5. Together they get 6.
        let (exec, rivals) = (vec![ran(2.0, 5.0, 0.75)], vec![ran(0.0, 8.0, 5.25)]);
        let mut run = Samples { exec, rivals, ..Samples::default() };
        assert_eq!(lag_and_background(&[run.clone()], 1.0), [1.5 - 0.75 * 8.0 / 6.0, 0.25]);
        assert_eq!(lag_and_background(&[run.clone()], 2.0), [0.0, 0.0]);
        run.stop.push(ran(4.0, 4.5, 0.5));
        assert_eq!(lag_and_background(&[run], 1.0), [0.0, 0.0]);
    }

    #[test]
    fn half_as_much_again_at_four_threads_a_core_is_a_quarter_for_each_doubling() {
        let (exec, rivals) = (vec![ran(0.0, 2.0, 2.0)], vec![ran(2.0, 14.0, 3.0)]);
        let run = Samples { exec, rivals, printed: vec![9.0], ..Samples::default() };
        assert_eq!(refill(&[run]), [0.25, 9.0]);
    }
}
