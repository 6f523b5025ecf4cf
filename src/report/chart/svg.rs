//! Draws a chart with plotters.

use plotters::coord::Shift;
use plotters::coord::ranged1d::Ranged;
use plotters::element::DashedPathElement;
use plotters::prelude::*;

use super::axis::Axis;
use super::{Chart, Colour, Point, Shape};

/// Plotters places points on whole units, so there are about four to a pixel of the page.
const SIZE: (u32, u32) = (1920, 1040);

impl Chart {
    /// Returns the chart as an `<svg>` element. The style sheet sizes it and its text.
    pub(super) fn svg(&self) -> String {
        let mut svg = String::new();
        self.draw(SVGBackend::with_string(&mut svg, SIZE).into_drawing_area())
            .expect("drawing into a string cannot fail");
        svg
    }

    fn draw(
        &self,
        area: DrawingArea<SVGBackend<'_>, Shift>,
    ) -> Result<(), Box<dyn std::error::Error>> {
        let points = || self.series.iter().flat_map(|series| &series.points);
        let x = Axis::fit(self.x.1, points().map(|point| point.0));
        let y = Axis::fit(self.y.1, points().map(|point| point.1));
        let mut plot = ChartBuilder::on(&area)
            .margin_top(40)
            .margin_right(115)
            .x_label_area_size(175)
            .y_label_area_size(315)
            .build_cartesian_2d(x.clone(), y.clone())?;
        plot.configure_mesh()
            .x_labels(20)
            .y_labels(20)
            .max_light_lines(0)
            .bold_line_style(RGBColor(0xe6, 0xe9, 0xed).stroke_width(3))
            .axis_style(rgb(Colour::GREY).stroke_width(3))
            .set_all_tick_mark_size(12)
            .label_style(("sans-serif", 60))
            .x_desc(x.title(&self.x.0))
            .y_desc(y.title(self.y.0))
            .draw()?;
        let plot = plot.plotting_area();
        for series in &self.series {
            let colour = rgb(series.colour);
            let unbroken = series.points.split(|(x, y)| !(x.is_finite() && y.is_finite()));
            for points in unbroken.filter(|points| !points.is_empty()) {
                let points: Vec<_> =
                    points.iter().map(|point| (x.clamp(point.0), y.clamp(point.1))).collect();
                match series.shape {
                    Shape::Line => {
                        plot.draw(&PathElement::new(corners(&points), colour.stroke_width(6)))?
                    }
                    Shape::Area => plot.draw(&Polygon::new(corners(&points), colour))?,
                    Shape::Translucent => {
                        plot.draw(&Polygon::new(corners(&points), colour.mix(0.25)))?
                    }
                    Shape::Dots | Shape::Specks => {
                        let radius = if series.shape == Shape::Dots { 15 } else { 9 };
                        for point in points {
                            plot.draw(&Circle::new(point, radius, colour.filled()))?;
                        }
                    }
                    Shape::Level | Shape::Mark => {}
                }
            }
            let ends = match (series.shape, &series.points[..]) {
                (Shape::Level, [(_, at)]) => {
                    [x.range().start, x.range().end].map(|x| (x, y.clamp(*at)))
                }
                (Shape::Mark, [(at, _)]) => {
                    [y.range().start, y.range().end].map(|y| (x.clamp(*at), y))
                }
                _ => continue,
            };
            plot.draw(&DashedPathElement::new(ends, 24, 22, colour.stroke_width(5)))?;
        }
        Ok(area.present()?)
    }
}

fn rgb(Colour(red, green, blue): Colour) -> RGBColor {
    RGBColor(red, green, blue)
}

/// Drops the points that lie inside a level part of a line.
fn corners(points: &[Point]) -> Vec<Point> {
    let is_inside = |at: usize| {
        (1..points.len() - 1).contains(&at)
            && points[at - 1].1 == points[at].1
            && points[at].1 == points[at + 1].1
    };
    (0..points.len()).filter(|at| !is_inside(*at)).map(|at| points[at]).collect()
}
