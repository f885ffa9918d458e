//! From values to places, with round ticks.

use itertools::{Itertools, iproduct};
use maud::{Markup, html};

use super::percent;

/// More would collide on a phone.
const MOST_TICKS: usize = 6;
/// Between ticks, as a share of the axis.
const LEAST_GAP: f64 = 0.17;
/// No figure is outside these, and a saved file's numbers are held to them.
const LIMITS: [f64; 2] = [1e-12, 1e15];

pub struct Axis {
    ends: [f64; 2],
    logarithmic: bool,
    ticks: Vec<f64>,
    unit: &'static str,
}

fn extremes(values: impl IntoIterator<Item = f64>) -> (f64, f64) {
    let values = values.into_iter().filter(|value| !value.is_nan()).map(|value| value.clamp(LIMITS[0], LIMITS[1]));
    values.minmax().into_option().unwrap_or((1.0, 1.0))
}

impl Axis {
    /// From zero to a round number that no value passes.
    pub fn from_zero(values: impl IntoIterator<Item = f64>) -> Self {
        let (_, most) = extremes(values);
        let step = round_step(most);
        Self::linear(0.0, (most / step).ceil() * step, step)
    }

    /// Just wide enough for the values, and logarithmic if they lie far apart.
    pub fn around(values: impl IntoIterator<Item = f64>) -> Self {
        let (least, most) = extremes(values);
        if most > 4.0 * least {
            return Self::logarithmic([least, most]);
        }
        let margin = 0.06 * (most - least).max(0.05 * most);
        Self::linear(least - margin, most + margin, round_step(most - least + 2.0 * margin))
    }

    fn linear(low: f64, high: f64, step: f64) -> Self {
        let ticks = ((low / step).ceil() as i64..=(high / step + 1e-9) as i64).map(|index| index as f64 * step);
        Self { ends: [low, high], logarithmic: false, ticks: ticks.collect(), unit: "" }
    }

    pub fn logarithmic(values: impl IntoIterator<Item = f64>) -> Self {
        let (least, most) = extremes(values);
        let margin = (most / least).powf(0.04).max(1.05);
        let (low, high) = (least / margin, most * margin);
        let ticks = |leads: &[f64], stride: usize| {
            let ticks = iproduct!((-12..=15).step_by(stride), leads).map(|(power, lead)| lead * 10f64.powi(power));
            ticks.filter(|tick| (low..=high).contains(tick)).collect_vec()
        };
        let has_room = |pair: &[f64]| (pair[1] / pair[0]).log(high / low) >= LEAST_GAP;
        let finest = [1.0, 1.1, 1.2, 1.3, 1.4, 1.5, 1.75, 2.0, 2.5, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0];
        let fine = [1.0, 1.25, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 6.0, 8.0];
        let within_decades = [&finest[..], &fine, &[1.0, 1.5, 2.0, 3.0, 5.0, 7.0], &[1.0, 2.0, 5.0], &[1.0, 3.0]];
        let mut choices = within_decades
            .into_iter()
            .map(|leads| ticks(leads, 1))
            .chain([1, 2, 3, 6].map(|stride| ticks(&[1.0], stride)));
        let ticks =
            choices.find(|ticks| ticks.len() <= MOST_TICKS && ticks.windows(2).all(has_room)).unwrap_or_default();
        Self { ends: [low, high], logarithmic: true, ticks, unit: "" }
    }

    /// Logarithmic, with the values themselves as ticks, as far as there is room for them.
    pub fn of_counts(values: impl IntoIterator<Item = f64>) -> Self {
        let values = values.into_iter().sorted_by(f64::total_cmp).collect_vec();
        let axis = Self::logarithmic(values.clone());
        let ticks = values.into_iter().dedup_by(|&kept, &next| axis.share(next) - axis.share(kept) < 0.1).collect();
        Self { ticks, ..axis }
    }

    /// What follows each tick's number.
    pub fn with_unit(self, unit: &'static str) -> Self {
        Self { unit, ..self }
    }

    pub fn ends(&self) -> [f64; 2] {
        self.ends
    }

    /// From 0 to 1.
    pub fn share(&self, value: f64) -> f64 {
        let scale = |value: f64| if self.logarithmic { value.ln() } else { value };
        let ([low, high], value) = (self.ends.map(scale), scale(value.max(self.ends[0]).min(self.ends[1])));
        (value - low) / (high - low)
    }

    /// Each tick's share and text.
    pub fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        self.ticks.iter().map(|&tick| (self.share(tick), format!("{}{}", short(tick), self.unit)))
    }

    /// For a horizontal axis: a line down from each tick.
    pub fn grid(&self) -> Markup {
        html! {
            @for (share, _) in self.ticks() {
                line.grid x1=(percent(share)) x2=(percent(share)) y1="0" y2="100%" {}
            }
        }
    }

    /// For a horizontal axis: the ticks' text, just below `y`.
    pub fn labels(&self, y: &str) -> Markup {
        html! {
            @for (share, text) in self.ticks() {
                text.tick x=(percent(share)) y=(y) dy="15" text-anchor="middle" { (text) }
            }
        }
    }
}

/// 1, 2 or 5 times a power of ten.
fn round_step(span: f64) -> f64 {
    let least = span / (MOST_TICKS - 1) as f64;
    let power = 10f64.powf(least.log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|lead| lead * power).find(|&step| step >= least).unwrap_or(10.0 * power)
}

fn short(value: f64) -> String {
    let (value, prefix) = match value {
        1e6.. => (value / 1e6, "M"),
        1e4.. => (value / 1e3, "k"),
        _ => (value, ""),
    };
    format!("{}{prefix}", value as f32)
}

#[test]
fn ticks_are_round_and_few_whatever_the_values() {
    let texts = |axis: Axis| axis.ticks().map(|(_, text)| text).join(" ");
    assert_eq!(texts(Axis::from_zero([0.27])), "0 0.1 0.2 0.3");
    assert_eq!(texts(Axis::from_zero([43_000.0])), "0 10k 20k 30k 40k 50k");
    assert_eq!(texts(Axis::around([10.2, 24.9])), "10 15 20 25");
    assert_eq!(texts(Axis::around([1.0, 900.0])), "1 10 100 1000");
    assert_eq!(texts(Axis::of_counts([64.0, 1.0, 8.0, 9.0, 8.0])), "1 8 64");
    for values in [vec![], vec![0.0], vec![5.0, 5.0], vec![-1.0, f64::MAX], vec![f64::NAN, f64::INFINITY]] {
        for axis in [Axis::from_zero, Axis::around, Axis::logarithmic].map(|axis| axis(values.clone())) {
            assert!(axis.ticks().count() <= MOST_TICKS, "{values:?}");
            assert!(values.iter().all(|&value| (0.0..=1.0).contains(&axis.share(value))), "{values:?}");
        }
    }
}
