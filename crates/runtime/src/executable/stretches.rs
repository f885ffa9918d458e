//! Cuts a plan's steps into runs on one device.

use std::ops::Range;

use crate::plan::SegmentPlan;
use crate::team::Stages;
use crate::{Device, Error, Result};

pub enum Stretch {
    Cpu(CpuStretch),
    /// These steps, whose kernels replay as one graph.
    Gpu(Range<usize>),
}

/// One run of the team, with an action for each stage.
pub struct CpuStretch {
    pub stages: Stages,
    pub actions: Vec<Action>,
}

#[derive(Clone, Copy)]
pub struct Action {
    pub step: usize,
    /// `None` for a copy or a reference operator.
    pub function: Option<usize>,
    items: usize,
}

impl CpuStretch {
    /// The stages of so many runs, one after another.
    pub fn repeated(&self, rounds: usize) -> Result<Stages> {
        stages(&self.actions, rounds)
    }
}

fn stages(actions: &[Action], rounds: usize) -> Result<Stages> {
    Stages::new((0..rounds).flat_map(|_| actions).map(|action| action.items))
        .ok_or_else(|| Error::Invalid("the inputs are too large for one run".into()))
}

/// Functions are numbered through all of the plan's kernels.
pub fn of(plan: &SegmentPlan) -> Result<Vec<Stretch>> {
    let first_functions = plan.kernels.iter().scan(0, |next, k| Some(std::mem::replace(next, *next + k.code.len())));
    let first_functions: Vec<usize> = first_functions.collect();
    let cpu = |steps: Range<usize>| {
        let mut actions = Vec::new();
        for step in steps {
            let Some(kernel) = plan.steps[step].kernel else {
                actions.push(Action { step, function: None, items: 1 });
                continue;
            };
            let functions = plan.kernels[kernel].items.iter().zip(first_functions[kernel]..);
            actions.extend(functions.map(|(&items, function)| Action { step, function: Some(function), items }));
        }
        Ok(Stretch::Cpu(CpuStretch { stages: stages(&actions, 1)?, actions }))
    };
    let mut end = 0;
    let stretch = |steps: &[rtvm_passes::Step]| {
        end += steps.len();
        match plan.device.or_host(steps[0].device) {
            Device::Cpu => cpu(end - steps.len()..end),
            Device::Cuda | Device::Wgpu => Ok(Stretch::Gpu(end - steps.len()..end)),
        }
    };
    plan.program.steps.chunk_by(|a, b| a.device == b.device).map(stretch).collect()
}
