//! Short names that tell the comparisons of one report apart.

use itertools::Itertools;

use crate::commands::bench::results::Comparison;
use crate::shapes;
use crate::terminal::count;

/// What comparisons may differ in.
#[derive(Clone, Copy, PartialEq)]
pub enum Condition {
    Hardware,
    Threads,
    Streams,
    Batch,
    Precision,
}

impl Condition {
    const ALL: [Self; 5] = [Self::Hardware, Self::Threads, Self::Streams, Self::Batch, Self::Precision];

    /// Empty where it does not apply.
    fn of(self, result: &Comparison) -> String {
        match self {
            // At the start, where no shortening cuts it off.
            Self::Hardware if result.software => {
                format!("software adapter {}", result.hardware.trim_end_matches(" (software)"))
            }
            Self::Hardware => result.hardware.clone(),
            Self::Threads if result.device == "cpu" => count(result.threads, "thread"),
            Self::Threads => String::new(),
            Self::Streams => count(result.streams, "stream"),
            Self::Batch => result.batch.map(|batch| format!("batch {batch}")).unwrap_or_default(),
            Self::Precision => result.precision.to_string(),
        }
    }

    /// The value that most results have. A sweep has none.
    fn usual(self, results: &[Comparison]) -> Option<String> {
        let counts = results.iter().map(|result| self.of(result)).counts();
        counts.into_iter().find(|&(_, count)| 2 * count > results.len()).map(|(value, _)| value)
    }
}

pub struct Label {
    pub model: String,
    /// Those of its conditions that are not the usual ones.
    pub detail: String,
}

impl std::fmt::Display for Label {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}{}{}", self.model, if self.detail.is_empty() { "" } else { ", " }, self.detail)
    }
}

/// One for each result. `swept` is left out, for a chart that has it as an axis.
pub fn labels(results: &[Comparison], swept: Option<Condition>) -> Vec<Label> {
    let conditions = Condition::ALL.into_iter().filter(|&condition| Some(condition) != swept);
    let conditions = conditions.map(|condition| (condition, condition.usual(results))).collect_vec();
    let label = |result: &Comparison| {
        let namesakes = results.iter().filter(|other| other.model_name() == result.model_name()).collect_vec();
        let telling = conditions.iter().filter(|(condition, usual)| {
            usual.as_ref() != Some(&condition.of(result))
                || !namesakes.iter().map(|other| condition.of(other)).all_equal()
        });
        let alike =
            namesakes.iter().filter(|other| Condition::ALL.iter().all(|each| each.of(other) == each.of(result)));
        let shapes = alike.clone().any(|other| other.shapes != result.shapes).then(|| shapes::show(&result.shapes));
        let is_ambiguous = alike.clone().any(|other| other.model != result.model);
        let detail = telling.map(|(condition, _)| condition.of(result)).chain(shapes).filter(|part| !part.is_empty());
        let model = if is_ambiguous { &result.model } else { result.model_name() };
        Label { model: model.to_owned(), detail: detail.collect_vec().join(", ") }
    };
    results.iter().map(label).collect()
}

/// The conditions that hold where a label does not say otherwise.
pub fn usual_conditions(results: &[Comparison]) -> String {
    let usual = Condition::ALL.into_iter().filter_map(|condition| Some((condition, condition.usual(results)?)));
    let usual = usual.filter(|(_, value)| !value.is_empty()).collect_vec();
    let has_exceptions =
        usual.iter().any(|(condition, value)| results.iter().any(|result| condition.of(result) != *value));
    let text = usual.into_iter().map(|(_, value)| value).filter(|value| *value != count(1, "stream")).join(", ");
    if has_exceptions && !text.is_empty() { text + ", unless noted" } else { text }
}

/// Such as `small.onnx with data:1x3x16x16 on cpu (AMD EPYC 7B13, 2 threads), fp32`.
pub fn in_full(result: &Comparison) -> String {
    let Comparison { model, target, precision, streams, .. } = result;
    let machine =
        [result.hardware.clone(), Condition::Threads.of(result)].into_iter().filter(|part| !part.is_empty()).join(", ");
    let streams = if *streams > 1 { format!(", {streams} streams") } else { String::new() };
    format!("{model} with {} on {target} ({machine}), {precision}{streams}", shapes::show(&result.shapes))
}
