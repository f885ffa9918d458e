//! The classes in a classifier's output.

use anyhow::Result;
use itertools::Itertools;
use rtvm_ir::Tensor;
use rtvm_runtime::Model;

use crate::picture::metadata;
use crate::table::Table;
use crate::terminal;

const CLASSES_SHOWN: usize = 5;

/// The likeliest classes of the batch's first picture, or `None` if `output` is not a score for each class.
pub fn likeliest(model: &Model, output: &Tensor) -> Result<Option<Table>> {
    let per_picture = if output.rank() > 1 { &output.shape()[1..] } else { output.shape() };
    let Ok(&classes) = per_picture.iter().filter(|&&extent| extent != 1).exactly_one() else { return Ok(None) };
    let scores = output.to_f64_vec().into_iter().take(classes).collect_vec();
    let labels: Vec<String> = metadata(model, "labels")?.unwrap_or_default();
    if labels.len() != classes {
        terminal::notice(format!("the model's metadata has no labels for its {classes} classes"));
    }
    let mut table = Table::new(&[">probability", ">class", "label"]);
    let ranked = probabilities(scores).into_iter().enumerate().sorted_by(|a, b| b.1.total_cmp(&a.1));
    for (class, probability) in ranked.take(CLASSES_SHOWN) {
        let label = labels.get(class).filter(|_| labels.len() == classes).cloned().unwrap_or_default();
        table.row([format!("{:.1}%", 100.0 * probability), class.to_string(), label]);
    }
    Ok(Some(table))
}

/// The softmax of the scores, unless the model has already taken it.
fn probabilities(scores: Vec<f64>) -> Vec<f64> {
    if scores.iter().all(|&score| score >= 0.0) && (scores.iter().sum::<f64>() - 1.0).abs() < 1e-2 {
        return scores;
    }
    let largest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let weights = scores.iter().map(|score| (score - largest).exp());
    let total: f64 = weights.clone().sum();
    weights.map(|weight| weight / total).collect()
}
