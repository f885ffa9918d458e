//! Fits the analytic model of a CPU's contractions to the trials of tunings on this machine.
//!
//!     rtvm db export > trials.jsonl
//!     cargo bench -p rtvm-benches --bench fit -- $PWD/trials.jsonl resnet50 vit_base
//!
//! Within each task, it regresses how far off each estimate was on the shares that the model's terms have in it.

#[allow(dead_code, reason = "the criterion benchmarks use the rest")]
mod support;

use std::collections::HashMap;

use rtvm_kernels::{CONTRACTION_TERMS, Space};
use rtvm_tune::{Outcome, Record};

const TERMS: usize = CONTRACTION_TERMS.len();
/// Pulls each correction towards zero, as this many trials would that differ in that term alone, by a tenth.
const CAUTION: f64 = 100.0;
/// The model need only rank the schedules that could be a default.
const CONTENDERS: f64 = 1.5;

struct Sample {
    shares: [f64; TERMS],
    /// Logarithms of seconds.
    estimated: f64,
    measured: f64,
}

impl Sample {
    fn corrected(&self, corrections: &[f64; TERMS]) -> f64 {
        self.estimated + self.shares.iter().zip(corrections).map(|(share, by)| share * by).sum::<f64>()
    }
}

/// Ridge regression by coordinate descent. Each task has its own mean taken off, since only ranking matters.
fn fit<'a>(tasks: impl Iterator<Item = &'a Vec<Sample>>) -> [f64; TERMS] {
    let mut rows = Vec::new();
    for samples in tasks {
        let mean = |of: &dyn Fn(&Sample) -> f64| samples.iter().map(of).sum::<f64>() / samples.len() as f64;
        let shares: [f64; TERMS] = std::array::from_fn(|term| mean(&|sample| sample.shares[term]));
        let error = mean(&|sample| sample.measured - sample.estimated);
        rows.extend(samples.iter().map(|sample| {
            let centred: [f64; TERMS] = std::array::from_fn(|term| sample.shares[term] - shares[term]);
            (centred, sample.measured - sample.estimated - error)
        }));
    }
    let mut corrections = [0.0; TERMS];
    // The shares nearly add up to one, so the first, the arithmetic, is what the others are weighed against.
    for term in (1..TERMS).cycle().take(200 * TERMS) {
        let penalty = CAUTION * 0.01;
        let slope = rows.iter().map(|(shares, error)| shares[term] * error).sum::<f64>() - penalty * corrections[term];
        let step = slope / (rows.iter().map(|(shares, _)| shares[term].powi(2)).sum::<f64>() + penalty);
        corrections[term] += step;
        rows.iter_mut().for_each(|(shares, error)| *error -= step * shares[term]);
    }
    corrections
}

/// How much slower than a task's fastest trial the one is that the model likes best.
fn regret(samples: &[Sample], corrections: &[f64; TERMS]) -> f64 {
    let liked = samples.iter().min_by(|a, b| a.corrected(corrections).total_cmp(&b.corrected(corrections)));
    liked.map_or(0.0, |liked| {
        liked.measured - samples.iter().map(|sample| sample.measured).fold(f64::INFINITY, f64::min)
    })
}

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with("--")).collect();
    let Some((file, models)) = arguments.split_first() else {
        return eprintln!("nothing is fitted: name an exported store, and the models that were tuned");
    };
    let mut trials: HashMap<_, Vec<_>> = HashMap::new();
    for line in std::fs::read_to_string(file).unwrap().lines() {
        let Record { subject, trial } = serde_json::from_str(line).unwrap();
        if let Outcome::Timed { seconds, .. } = trial.outcome {
            trials.entry(subject.key.workload).or_default().push((trial.schedule, seconds));
        }
    }
    let mut tasks = Vec::new();
    for model in models.iter().map(|name| support::compile(&support::model_path(name))) {
        for kernel in &model.plan().unwrap().kernels {
            let space = Space::of(&kernel.task, &model.hardware().target).unwrap();
            let Some(trials) = trials.remove(&kernel.task.key()) else { continue };
            let fastest = trials.iter().map(|trial| trial.1).fold(f64::INFINITY, f64::min);
            let contenders = trials.iter().filter(|trial| trial.1 <= CONTENDERS * fastest);
            let samples = contenders.filter_map(|(schedule, seconds)| {
                let estimate = space.estimate(schedule).ok()?;
                let shares = std::array::from_fn(|term| f64::from(estimate.features[term]).exp());
                Some(Sample { shares, estimated: estimate.seconds.ln(), measured: seconds.ln() })
            });
            if matches!(space.template(), "cpu_conv" | "cpu_matmul") {
                tasks.extend(Some(samples.collect::<Vec<_>>()).filter(|samples| samples.len() >= 10));
            }
        }
    }
    assert!(!tasks.is_empty(), "{file} has too few trials of these models' contractions");
    println!("{} trials of {} tasks", tasks.iter().map(Vec::len).sum::<usize>(), tasks.len());
    for ((name, present), change) in CONTRACTION_TERMS.iter().zip(fit(tasks.iter())) {
        println!("(\"{name}\", {:.2}),", present + change);
    }
    let mean = |regret: &dyn Fn(usize) -> f64| {
        100.0 * ((0..tasks.len()).map(regret).sum::<f64>() / tasks.len() as f64).exp_m1()
    };
    let others = |held_out: usize| fit(tasks.iter().enumerate().filter(|task| task.0 != held_out).map(|task| task.1));
    println!(
        "The model's pick is {:.1}% slower than a task's fastest trial; fitted to the other tasks, {:.1}%",
        mean(&|task| regret(&tasks[task], &[0.0; TERMS])),
        mean(&|task| regret(&tasks[task], &others(task)))
    );
}
