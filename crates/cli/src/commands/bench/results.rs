//! What a benchmark found. This is the JSON format, and all that a report is made from.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use itertools::Itertools;
use rtvm_ir::Precision;
use rtvm_runtime::Shapes;
use serde::{Deserialize, Serialize};

use super::baseline::Change;
use super::engine::{Phase, Turn};
use super::machine::Session;
use super::peer::{ColdStart, Greeting};
use super::tuning_curve::TuningCurve;
use crate::statistics::{Speedup, Summary, median, thinned};
use crate::{files, profile};

const VERSION: u64 = 1;
const SAMPLES_KEPT: usize = 200;

#[derive(Serialize, Deserialize)]
struct File<T> {
    version: u64,
    rtvm: String,
    results: T,
}

pub fn to_json(results: &[Comparison]) -> Result<String> {
    let file = File { version: VERSION, rtvm: env!("CARGO_PKG_VERSION").into(), results };
    Ok(serde_json::to_string_pretty(&file)? + "\n")
}

pub fn read(path: &Path) -> Result<Vec<Comparison>> {
    const EXPECTED: &str = "expected a file that `rtvm bench --json` wrote";
    let read = || {
        let text = files::read(path)?;
        let json: serde_json::Value = serde_json::from_slice(&text).context(EXPECTED)?;
        if let Some(newer) = json["version"].as_u64().filter(|&version| version > VERSION) {
            bail!("its format is version {newer}, and this rtvm reads version {VERSION}; upgrade rtvm");
        }
        let File::<Vec<Comparison>> { results, .. } = serde_json::from_slice(&text).context(EXPECTED)?;
        ensure!(!results.is_empty(), "it holds no results");
        ensure!(results.iter().all(|result| !result.engines.is_empty()), "{EXPECTED}: a result has no engines");
        // serde takes a flattened `Timing` that is damaged for one that is absent.
        let rows = json["results"].as_array().into_iter().flatten().filter_map(|result| result["engines"].as_array());
        for row in rows.flatten().filter(|row| !row["latency_ms"].is_null()) {
            Timing::deserialize(row).with_context(|| format!("the times of {} are damaged", row["title"]))?;
        }
        Ok(results)
    };
    read().with_context(|| path.display().to_string())
}

/// One model at one set of shapes and options.
#[derive(Serialize, Deserialize)]
pub struct Comparison {
    pub model: String,
    /// The first extent of the first input.
    pub batch: Option<usize>,
    pub shapes: Shapes,
    pub target: String,
    pub device: String,
    pub hardware: String,
    pub threads: usize,
    pub streams: usize,
    pub precision: Precision,
    /// The device is a stand-in or an emulator, so nothing was timed.
    pub simulated: bool,
    /// The GPU is a software adapter, so its times are a CPU's.
    pub software: bool,
    pub session: Session,
    /// Ours comes first.
    pub engines: Vec<Row>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layers: Option<Layers>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tuning: Option<TuningCurve>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Change>,
}

impl Comparison {
    pub fn ours(&self) -> &Row {
        &self.engines[0]
    }

    pub fn others(&self) -> &[Row] {
        &self.engines[1..]
    }

    /// The same for an ONNX file and its module, wherever they lie.
    pub fn model_name(&self) -> &str {
        Path::new(&self.model).file_stem().and_then(|stem| stem.to_str()).unwrap_or(&self.model)
    }

    /// How an engine's conditions differed from ours, such as `in fp32`.
    pub fn unlikeness(&self, row: &Row) -> Option<String> {
        let precision = row.precision.filter(|&precision| precision != self.precision);
        let device = row.device.as_ref().filter(|&device| *device != self.device);
        let parts = [precision.map(|precision| format!("in {precision}")), device.map(|device| format!("on {device}"))];
        Some(parts.into_iter().flatten().join(" ")).filter(|parts| !parts.is_empty())
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    pub title: String,
    pub version: Option<String>,
    pub precision: Option<Precision>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settings: Option<String>,
    /// Where it ran, if it says so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prepare_ms: Option<f64>,
    /// Why it counts as not installed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub missing: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub install: Option<String>,
    /// Why it has no figures, though it is installed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed: Option<String>,
    /// Of our outputs, against this engine's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_error: Option<f64>,
    /// Ours, over this engine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rtvm_speedup: Option<Speedup>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_run: Option<FirstRun>,
    #[serde(flatten)]
    pub timing: Option<Timing>,
}

impl Row {
    pub fn greeted(self, Greeting { version, precision, settings, device, prepare_ms }: Greeting) -> Self {
        Self { version: Some(version), precision: Some(precision), settings, device, prepare_ms, ..self }
    }

    /// `missing` or `failed`, and the reason.
    pub fn absence(&self) -> Option<(&'static str, &str)> {
        self.missing.as_deref().map(|why| ("missing", why)).or(self.failed.as_deref().map(|why| ("failed", why)))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Timing {
    /// From inputs in the host's memory to outputs there.
    pub latency_ms: Summary,
    /// Of all streams together.
    pub runs_per_second: f64,
    /// Of the timed runs.
    pub wall_seconds: f64,
    /// Of one core.
    pub cpu_percent: Option<f64>,
    /// The medians of `device_latency_ms`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub device_ms: BTreeMap<Phase, f64>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub device_latency_ms: BTreeMap<Phase, Summary>,
    /// What a run cost in each round: its median or, with several streams, the wall time over the runs.
    pub rounds_ms: Vec<f64>,
    /// Latencies in order, evenly spaced by rank.
    pub samples_ms: Vec<f64>,
}

impl Timing {
    /// Every turn has a run.
    pub fn of(turns: &[Turn], streams: usize) -> Self {
        let latencies = || turns.iter().flat_map(|turn| &turn.seconds).map(|seconds| seconds * 1e3);
        let (latency_ms, wall_seconds) = (Summary::of(latencies()), turns.iter().map(|turn| turn.wall_seconds).sum());
        let cpu_seconds: Option<f64> = turns.iter().map(|turn| turn.cpu_seconds).sum();
        let of_phase = |phase| {
            let times = turns.iter().filter_map(|turn| turn.device.get(&phase)).flatten().collect_vec();
            (!times.is_empty()).then(|| (phase, Summary::of(times.into_iter().map(|seconds| seconds * 1e3))))
        };
        let device_latency_ms: BTreeMap<_, _> = Phase::ALL.into_iter().filter_map(of_phase).collect();
        // An engine that serves one stream and starves the others would have the better median.
        let cost = |turn: &Turn| match streams {
            1 => median(turn.seconds.iter().copied()),
            _ => turn.wall_seconds / turn.seconds.len() as f64,
        };
        Self {
            latency_ms,
            runs_per_second: latency_ms.runs as f64 / wall_seconds,
            wall_seconds,
            cpu_percent: cpu_seconds.map(|seconds| 100.0 * seconds / wall_seconds),
            device_ms: device_latency_ms.iter().map(|(&phase, summary)| (phase, summary.median)).collect(),
            device_latency_ms,
            rounds_ms: turns.iter().map(|turn| cost(turn) * 1e3).collect(),
            samples_ms: thinned(latencies(), SAMPLES_KEPT),
        }
    }
}

/// Medians over fresh processes. Starting one, importing an engine and reading the inputs are not timed.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct FirstRun {
    pub load_ms: f64,
    pub first_ms: f64,
    pub load_and_run_ms: f64,
    /// The most that the whole process had resident, mapped files included.
    pub peak_bytes: Option<usize>,
    /// What a peer's interpreter, numpy and the inputs took before the engine was imported.
    pub baseline_bytes: Option<usize>,
}

impl FirstRun {
    pub fn of(starts: &[ColdStart]) -> Option<Self> {
        let time = |part: fn(&ColdStart) -> f64| median(starts.iter().map(part));
        let bytes = |part: fn(&ColdStart) -> Option<usize>| {
            let sizes: Option<Vec<usize>> = starts.iter().map(part).collect();
            sizes.map(|sizes| median(sizes.into_iter().map(|size| size as f64)) as usize)
        };
        (!starts.is_empty()).then(|| Self {
            load_ms: time(|start| start.load_ms),
            first_ms: time(|start| start.first_ms),
            load_and_run_ms: time(|start| start.load_ms + start.first_ms),
            peak_bytes: bytes(|start| start.peak_bytes),
            baseline_bytes: bytes(|start| start.baseline_bytes),
        })
    }
}

/// rtvm's time by layer, and the peaks that the hardware's description gives.
#[derive(Serialize, Deserialize)]
pub struct Layers {
    pub peak_gflops: f64,
    pub peak_gigabytes_per_second: f64,
    /// The slowest comes first.
    pub rows: Vec<Layer>,
}

/// A part of a row of `rtvm run --profile --json`.
#[derive(Serialize, Deserialize)]
pub struct Layer {
    pub label: String,
    pub nodes: Vec<String>,
    pub uses: usize,
    pub seconds: f64,
    pub gflops: Option<f64>,
    pub gigabytes_per_second: Option<f64>,
    pub of_roofline: Option<f64>,
    pub bound: Option<String>,
}

impl Layer {
    /// `None` if the row was not timed.
    pub fn of(row: profile::Row) -> Option<Self> {
        let profile::Row { label, nodes, uses, seconds, rates, .. } = row;
        Some(Self {
            label,
            nodes,
            uses,
            seconds: seconds?,
            gflops: rates.map(|rates| rates.gflops),
            gigabytes_per_second: rates.map(|rates| rates.gigabytes_per_second),
            of_roofline: rates.and_then(|rates| rates.of_roofline),
            bound: rates.and_then(|rates| rates.bound).map(str::to_owned),
        })
    }
}

#[test]
fn several_streams_are_judged_by_throughput() {
    let device = BTreeMap::from([(Phase::Compute, vec![0.25, 0.5, 1.0])]);
    let turns = [Turn { seconds: vec![1.0, 1.0, 4.0], wall_seconds: 6.0, cpu_seconds: Some(9.0), device }];
    let [one, two] = [1, 2].map(|streams| Timing::of(&turns, streams));
    assert_eq!((one.rounds_ms, two.rounds_ms), (vec![1000.0], vec![2000.0]));
    assert_eq!((one.runs_per_second, one.cpu_percent), (0.5, Some(150.0)));
    assert_eq!(one.device_ms, BTreeMap::from([(Phase::Compute, 500.0)]));
}
