//! The content of a chart. Titles and legends are HTML, so that they wrap. A series should have a
//! few hundred points at most.

mod axis;
mod bars;
mod distribution;
mod intervals;
mod svg;

pub use axis::{Measure, Scale};
pub use bars::{Bar, Bars};
pub use distribution::{Bound, Curve, distribution};
pub use intervals::Intervals;

/// An x and a y. In a line, a point that is not finite leaves a gap.
pub type Point = (f64, f64);

/// Red, green and blue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Colour(u8, u8, u8);

#[derive(askama::Template)]
#[template(path = "chart.html", config = "src/report/askama.toml")]
pub struct Chart {
    title: String,
    /// The caption, which says in a sentence or two what the chart shows.
    reading: String,
    x: (String, Scale),
    y: (&'static str, Scale),
    series: Vec<Series>,
}

struct Series {
    /// A series with an empty name stays out of the legend.
    name: String,
    colour: Colour,
    shape: Shape,
    points: Vec<Point>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    Line,
    /// The points are its outline.
    Area,
    /// An area that shows what lies under it.
    Translucent,
    /// A dashed line across the chart, at the y of its one point.
    Level,
    /// A dashed line up the chart, at the x of its one point.
    Mark,
    Dots,
    /// Small dots, for when there are many.
    Specks,
}

/// The palette of Okabe and Ito, which holds up under colour blindness, and two greys.
impl Colour {
    pub const BLUE: Self = Self(0x00, 0x72, 0xb2);
    pub const SKY: Self = Self(0x56, 0xb4, 0xe9);
    pub const GREEN: Self = Self(0x00, 0x9e, 0x73);
    pub const ORANGE: Self = Self(0xe6, 0x9f, 0x00);
    pub const RED: Self = Self(0xd5, 0x5e, 0x00);
    pub const PINK: Self = Self(0xcc, 0x79, 0xa7);
    pub const GREY: Self = Self(0xa3, 0xac, 0xb6);
    pub const INK: Self = Self(0x3a, 0x43, 0x4d);
    /// Series that have no colour of their own take these in turn.
    pub const IN_TURN: [Self; 6] =
        [Self::BLUE, Self::ORANGE, Self::GREEN, Self::PINK, Self::SKY, Self::RED];

    /// Mixes the colour with white, for an area that lines are drawn over.
    pub fn pale(self) -> Self {
        let pale = |part: u8| 255 - (255 - part) / 5 * 2;
        Self(pale(self.0), pale(self.1), pale(self.2))
    }
}

impl std::fmt::Display for Colour {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "#{:02x}{:02x}{:02x}", self.0, self.1, self.2)
    }
}

impl Chart {
    /// Starts a chart. Each axis has a title and a scale, and the series are drawn in order.
    pub fn new(title: &str, x: (&str, Scale), y: (&'static str, Scale)) -> Self {
        let x = (x.0.into(), x.1);
        Self { title: title.into(), reading: String::new(), x, y, series: Vec::new() }
    }

    pub fn reading(self, reading: String) -> Self {
        Self { reading, ..self }
    }

    pub fn line(self, name: &str, colour: Colour, points: Vec<Point>) -> Self {
        self.with(name, colour, Shape::Line, points)
    }

    /// Fills between `points` and zero.
    pub fn area(self, name: &str, colour: Colour, points: Vec<Point>) -> Self {
        let ends = [points.first(), points.last()].into_iter().flatten();
        let floor = ends.map(|(x, _)| (*x, 0.0)).collect();
        self.band(name, colour, floor, points)
    }

    /// Fills between two lines.
    pub fn band(self, name: &str, colour: Colour, low: Vec<Point>, high: Vec<Point>) -> Self {
        self.with(name, colour, Shape::Area, outline(low, high))
    }

    /// Draws a translucent band around a line.
    pub fn interval(self, colour: Colour, low: Vec<Point>, high: Vec<Point>) -> Self {
        self.with("", colour, Shape::Translucent, outline(low, high))
    }

    /// Draws a dashed horizontal line, for a limit or a goal.
    pub fn level(self, name: &str, colour: Colour, y: f64) -> Self {
        self.with(name, colour, Shape::Level, vec![(f64::NAN, y)])
    }

    /// Draws a dashed vertical line, for an answer or an event.
    pub fn mark(self, name: &str, colour: Colour, x: f64) -> Self {
        self.with(name, colour, Shape::Mark, vec![(x, f64::NAN)])
    }

    pub fn dots(self, name: &str, colour: Colour, points: Vec<Point>) -> Self {
        self.with(name, colour, Shape::Dots, points)
    }

    pub fn specks(self, name: &str, colour: Colour, points: Vec<Point>) -> Self {
        self.with(name, colour, Shape::Specks, points)
    }

    fn with(mut self, name: &str, colour: Colour, shape: Shape, points: Vec<Point>) -> Self {
        self.series.push(Series { name: name.into(), colour, shape, points });
        self
    }
}

impl Shape {
    /// Returns the CSS class of the shape's key in the legend.
    fn class(self) -> &'static str {
        ["line", "area", "area", "level", "level", "dots", "dots"][self as usize]
    }
}

fn outline(low: Vec<Point>, high: Vec<Point>) -> Vec<Point> {
    high.into_iter().chain(low.into_iter().rev()).collect()
}
