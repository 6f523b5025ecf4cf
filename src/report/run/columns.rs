//! The timeline's rows, joined into no more columns than a chart can show.

use crate::report::chart::{Chart, Colour, Measure, Point, Scale};
use crate::results::{Row, Timeline};

pub struct Columns<'a> {
    /// Each column has at least one row, and lasts some time.
    columns: Vec<&'a [Row]>,
    /// Every column but the last is this many seconds wide.
    pub width: f64,
}

const MOST: f64 = 400.0;

impl<'a> Columns<'a> {
    /// Makes columns of a round width of at least `least` seconds. Returns `None` if no time passed.
    pub fn new(timeline: &'a Timeline, least: f64) -> Option<Self> {
        let (rows, row) = (&timeline.rows, timeline.width.seconds());
        if length(rows) == 0.0 {
            return None;
        }
        let width = Measure::Seconds.round_up((length(rows) / MOST).max(least));
        let joined = (width / row - 1e-6).ceil().max(1.0);
        Some(Self { columns: rows.chunks(joined as usize).collect(), width: joined * row })
    }

    /// Starts a chart that has the run's time on its x axis.
    pub fn chart(&self, title: &str, y: &'static str, measure: Measure) -> Chart {
        let end = self.columns.last().map_or(0.0, |rows| end(rows));
        Chart::new(title, ("time", Scale::UpTo(Measure::Seconds, end)), (y, Scale::Linear(measure)))
    }

    /// Draws counts as stacked areas. Returns `None` if all of them are always 0.
    pub fn stack<'b>(
        &self,
        title: &str,
        y: &'static str,
        parts: impl IntoIterator<Item = (&'b str, Colour, Vec<Point>)>,
    ) -> Option<Chart> {
        let (mut chart, mut below) = (self.chart(title, y, Measure::Number), self.means(|_| 0.0));
        for (name, colour, own) in parts.into_iter().filter(|(.., own)| top(own) > 0.0) {
            let above: Vec<_> = own.iter().zip(&below).map(|(a, b)| (a.0, a.1 + b.1)).collect();
            chart = chart.band(name, colour, std::mem::replace(&mut below, above.clone()), above);
        }
        (top(&below) > 0.0).then_some(chart)
    }

    /// Returns a line that is level across each column.
    pub fn steps(&self, value: impl Fn(&[Row]) -> f64) -> Vec<Point> {
        let step = |rows: &&[Row]| [rows[0].start.seconds(), end(rows)].map(|x| (x, value(rows)));
        self.columns.iter().flat_map(step).collect()
    }

    /// Returns a point in the middle of each column in which some sandbox became ready.
    pub fn with_creates(&self, value: impl Fn(&[Row]) -> f64) -> Vec<Point> {
        let columns = self.columns.iter().filter(|rows| rows.iter().any(|row| row.creates > 0));
        columns.map(|rows| (end(rows) - length(rows) / 2.0, value(rows))).collect()
    }

    /// Returns a count per second. A shorter last column counts as a second, or it would show a spike.
    pub fn rate(&self, count: impl Fn(&Row) -> f64) -> Vec<Point> {
        self.steps(|rows| (sum(rows, &count) / length(rows).max(1.0)).max(0.0))
    }

    /// Returns the mean of a level over the time of each column.
    pub fn means(&self, level: impl Fn(&Row) -> f64) -> Vec<Point> {
        self.steps(|rows| sum(rows, |row| level(row) * row.length.seconds()) / length(rows))
    }
}

pub fn sum(rows: &[Row], value: impl Fn(&Row) -> f64) -> f64 {
    rows.iter().map(value).sum()
}

pub fn most(rows: &[Row], value: impl Fn(&Row) -> f64) -> f64 {
    rows.iter().map(value).fold(0.0, f64::max)
}

fn length(rows: &[Row]) -> f64 {
    sum(rows, |row| row.length.seconds())
}

/// Returns the largest y.
pub fn top(points: &[Point]) -> f64 {
    points.iter().map(|(_, y)| *y).fold(0.0, f64::max)
}

fn end(rows: &[Row]) -> f64 {
    rows.last().map_or(0.0, |row| (row.start + row.length).seconds())
}
