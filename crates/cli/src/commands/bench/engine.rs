//! What every engine does in a turn, and how rtvm does it in this process.

use std::collections::BTreeMap;
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};
use std::{panic, thread};

use anyhow::Result;
use itertools::Itertools;
use nix::time::ClockId;
use rtvm_ir::Tensor;
use rtvm_runtime::{Device, DeviceTimes, Executable, Model, Plan};
use serde::{Deserialize, Serialize};

pub trait Engine {
    fn turn(&mut self, runs: Runs) -> Result<Turn>;

    /// The process on this machine whose threads do the work.
    fn process_id(&self) -> Option<u32>;
}

/// Of each stream.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Runs {
    pub untimed: usize,
    pub timed: usize,
}

/// The timed runs of all streams in one turn.
#[derive(Default, Serialize, Deserialize)]
pub struct Turn {
    /// Of each run, from inputs in the host's memory to outputs there.
    pub seconds: Vec<f64>,
    pub wall_seconds: f64,
    pub cpu_seconds: Option<f64>,
    /// Of each run, on a GPU.
    #[serde(default)]
    pub device: BTreeMap<Phase, Vec<f64>>,
}

impl Turn {
    /// Of runs that followed one another.
    pub fn of(runs: &[(f64, DeviceTimes)], on_gpu: bool) -> Self {
        let seconds = runs.iter().map(|&(seconds, _)| seconds).collect_vec();
        let of_phase =
            |phase: Phase| (phase, runs.iter().map(|(_, device)| phase.of(device).as_secs_f64()).collect_vec());
        // A device without event timers leaves its phases at zero.
        let phases =
            Phase::ALL.map(of_phase).into_iter().filter(|(_, times)| on_gpu && times.iter().any(|&time| time > 0.0));
        Self { wall_seconds: seconds.iter().sum(), seconds, cpu_seconds: None, device: phases.collect() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Enqueue,
    Upload,
    Compute,
    Download,
}

impl Phase {
    pub const ALL: [Self; 4] = [Self::Enqueue, Self::Upload, Self::Compute, Self::Download];

    pub fn title(self) -> &'static str {
        match self {
            Self::Enqueue => "enqueue",
            Self::Upload => "host to device",
            Self::Compute => "compute",
            Self::Download => "device to host",
        }
    }

    fn of(self, times: &DeviceTimes) -> Duration {
        match self {
            Self::Enqueue => times.enqueue,
            Self::Upload => times.upload,
            Self::Compute => times.compute,
            Self::Download => times.download,
        }
    }
}

pub struct Local<'a> {
    executable: Arc<Executable>,
    on_gpu: bool,
    inputs: &'a [Tensor],
    /// Of each stream.
    outputs: Vec<Vec<Tensor>>,
}

/// One stream's timed runs, and the wall and processor clocks before and after them.
struct Stream {
    runs: Vec<(f64, DeviceTimes)>,
    clocks: [(Instant, Duration); 2],
}

impl<'a> Local<'a> {
    /// Runs once, and also gives the outputs of that run.
    pub fn start(model: &Model, inputs: &'a [Tensor], streams: usize) -> Result<(Self, Vec<Tensor>)> {
        let executable = model.prepare_on(inputs)?;
        let (first, on_gpu) = (executable.run(inputs)?, model.hardware().device() != Device::Cpu);
        let outputs = (0..streams).map(|_| executable.new_outputs()).collect();
        Ok((Self { executable, on_gpu, inputs, outputs }, first))
    }

    pub fn plan(&self) -> &Plan {
        self.executable.plan()
    }
}

impl Engine for Local<'_> {
    fn turn(&mut self, Runs { untimed, timed }: Runs) -> Result<Turn> {
        let together = Barrier::new(self.outputs.len());
        let stream = |outputs: &mut Vec<Tensor>| -> Result<Stream> {
            let mut run = |_| {
                let started = Instant::now();
                self.executable.run_into(self.inputs, outputs).map(|device| (started.elapsed().as_secs_f64(), device))
            };
            let warmed = (0..untimed).try_for_each(|index| run(index).map(drop));
            together.wait();
            warmed?;
            // The processor's clock is slow to read, so it stands outside the wall's.
            let (processor, started) = (processor_time()?, Instant::now());
            let runs = (0..timed).map(run).try_collect()?;
            Ok(Stream { runs, clocks: [(started, processor), (Instant::now(), processor_time()?)] })
        };
        let (own, others) = self.outputs.split_first_mut().expect("there is a stream");
        let streams: Vec<Stream> = thread::scope(|scope| {
            let others = others.iter_mut().map(|outputs| scope.spawn(|| stream(outputs))).collect_vec();
            let others = others.into_iter().map(|other| other.join().unwrap_or_else(|bug| panic::resume_unwind(bug)));
            [stream(own)].into_iter().chain(others).try_collect()
        })?;

        let clocks = streams.iter().flat_map(|stream| stream.clocks);
        let (first, last) = clocks.minmax().into_option().expect("there is a stream");
        Ok(Turn {
            wall_seconds: (last.0 - first.0).as_secs_f64(),
            cpu_seconds: Some(last.1.saturating_sub(first.1).as_secs_f64()),
            ..Turn::of(&streams.into_iter().map(|stream| stream.runs).concat(), self.on_gpu)
        })
    }

    fn process_id(&self) -> Option<u32> {
        Some(std::process::id())
    }
}

fn processor_time() -> Result<Duration> {
    Ok(ClockId::CLOCK_PROCESS_CPUTIME_ID.now()?.into())
}

#[test]
fn a_gpus_phases_are_kept_for_each_run_if_it_times_them() {
    let [enqueue, upload, compute] = [1, 2, 3].map(Duration::from_secs);
    let runs = [(7.0, DeviceTimes { enqueue, upload, compute, download: Duration::ZERO }); 2];
    let expected = [(Phase::Enqueue, vec![1.0; 2]), (Phase::Upload, vec![2.0; 2]), (Phase::Compute, vec![3.0; 2])];
    assert_eq!(Turn::of(&runs, true).device, BTreeMap::from(expected));
    assert!(Turn::of(&runs, false).device.is_empty());
}
