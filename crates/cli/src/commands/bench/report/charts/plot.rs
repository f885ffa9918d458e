//! Lines and dots against two axes.

use itertools::Itertools;
use maud::{Markup, html};

pub use super::axis::Axis;
use super::percent;

pub struct Plot {
    pub x: Axis,
    pub y: Axis,
    /// Of the horizontal axis and of the vertical one.
    pub titles: [String; 2],
}

impl Plot {
    pub fn line(&self, class: &str, points: impl IntoIterator<Item = (f64, f64)>) -> Markup {
        let place = |(x, y)| format!("{:.1},{:.1}", 1e3 * self.x.share(x), 1e3 * (1.0 - self.y.share(y)));
        html! {
            svg class=(class) viewBox="0 0 1000 1000" preserveAspectRatio="none" {
                polyline.line points=(points.into_iter().map(place).join(" ")) {}
            }
        }
    }

    /// `note` shows when the pointer rests on it.
    pub fn dot(&self, class: &str, (x, y): (f64, f64), radius: f64, note: &str) -> Markup {
        let [x, y] = [self.x.share(x), 1.0 - self.y.share(y)].map(percent);
        html! {
            circle class={ "dot " (class) } cx=(x) cy=(y) r=(format!("{radius:.1}")) {
                title { (note) }
            }
        }
    }

    pub fn frame(&self, marks: Markup) -> Markup {
        let [across, up] = &self.titles;
        html! {
            figure.plot {
                figcaption { (up) }
                svg height="200" role="img" aria-label={ (up) " against " (across) } {
                    @for (share, text) in self.y.ticks() {
                        @let y = percent(1.0 - share);
                        line.grid x1="0" x2="100%" y1=(y) y2=(y) {}
                        text.tick x="-8" y=(y) dy="4" text-anchor="end" { (text) }
                    }
                    line.rule x1="0" x2="100%" y1="100%" y2="100%" {}
                    (self.x.labels("100%"))
                    text.tick x="50%" y="100%" dy="33" text-anchor="middle" { (across) }
                    (marks)
                }
            }
        }
    }
}
