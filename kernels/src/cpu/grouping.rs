//! RISC-V's register grouping (LMUL) as a knob of any template. A group of registers is one longer vector, so the
//! template is simply fitted to a CPU that has longer vectors and fewer of them.

use rtvm_ir::{Layout, Task};
use rtvm_kir::{Cpu, Isa};

use crate::template::{Invalid, Template, require};
use crate::{Estimate, Knob, Lowered};

const KNOB: &str = "lmul";
const REGISTERS: usize = 32;
const GROUPS: [usize; 3] = [1, 2, 4];
/// The scalar work around a vector instruction of one register, as a share of its time. A group spreads it.
const ISSUE_SHARE: f64 = 0.8;
/// The analytic model's cycle is the time of so many vector instructions, as on the cores that its costs come from.
const INSTRUCTIONS_PER_CYCLE: usize = 2;

type Fit = fn(&Task, &Cpu) -> Result<Box<dyn Template>, Invalid>;

struct Variant {
    group: usize,
    template: Box<dyn Template>,
    knobs: Vec<Knob>,
}

/// The knobs are those of the template, and then the group.
pub struct Grouped {
    variants: Vec<Variant>,
    packing_knobs: Vec<&'static str>,
}

/// Whether the group is still to be chosen. A chain chooses for its links, since a kernel has one length of vector.
pub fn is_open(cpu: &Cpu) -> bool {
    matches!(cpu.isa, Isa::Rvv { .. }) && cpu.vector_registers == REGISTERS
}

fn grouped(cpu: &Cpu, group: usize) -> Cpu {
    let slower = INSTRUCTIONS_PER_CYCLE * group;
    Cpu {
        lanes: cpu.lanes * group,
        // The first two registers are for masks.
        vector_registers: (REGISTERS - group.max(2)) / group,
        fmas_per_cycle: cpu.fmas_per_cycle * INSTRUCTIONS_PER_CYCLE,
        fma_latency: cpu.fma_latency.div_ceil(slower),
        cycles_per_second: cpu.cycles_per_second / slower as f64,
        memory_bytes_per_cycle: cpu.memory_bytes_per_cycle * slower as f64,
        ..cpu.clone()
    }
}

/// Whether no vector of so many lanes straddles two blocks of channels, which would take it apart lane by lane.
fn keeps_vectors_whole(task: &Task, lanes: usize) -> bool {
    let channels = |value| task.graph.ty(value).extents()[1];
    task.anchor().is_none_or(|anchor| !super::groups_split_vectors(&task.graph, anchor, lanes))
        && task.operands().all(|(value, operand)| match operand.layout {
            Layout::Blocked(block) => block.is_multiple_of(lanes) || block == channels(value),
            _ => true,
        })
}

/// The cycles of one step of a register tile on an in-order core whose broadcast operands are scalars, which load
/// beside the vector unit's work. `None` for other cores.
pub fn step_cycles(cpu: &Cpu, rows: usize, vectors: usize) -> Option<f64> {
    // In real cycles: what a vector's load and address delay, a scalar load that has no cycle to itself, and a sum.
    const VECTOR_LOAD: f64 = 2.0;
    const SCALAR_LOAD: f64 = 0.4;
    const LATENCY: f64 = 5.0;
    let Isa::Rvv { vlen, .. } = cpu.isa else { return None };
    let [group, rows, vectors] = [cpu.lanes * 32 / vlen, rows, vectors].map(|count| count as f64);
    let multiplies = rows * vectors * group + if group == 1.0 { SCALAR_LOAD * rows } else { 0.0 };
    let loads = vectors * (2.0 * group).max(3.0);
    Some((multiplies.max(loads).max(LATENCY) + VECTOR_LOAD * vectors) / (INSTRUCTIONS_PER_CYCLE as f64 * group))
}

impl Grouped {
    pub fn new(task: &Task, cpu: &Cpu, fit: Fit) -> Result<Grouped, Invalid> {
        let offered = GROUPS.into_iter().filter(|&group| group == 1 || keeps_vectors_whole(task, cpu.lanes * group));
        let variant = |group| {
            let template = fit(task, &grouped(cpu, group))?;
            Ok(Variant { group, knobs: template.knobs(), template })
        };
        let mut variants: Vec<_> = offered.map(variant).collect::<Result<_, _>>()?;
        // Longer vectors may call for another template, whose knobs are others.
        let names = |variant: &Variant| -> Vec<_> { variant.knobs.iter().map(|knob| knob.name).collect() };
        let first = names(&variants[0]);
        variants.retain(|variant| names(variant) == first);
        let packing_knobs = [variants[0].template.packing_knobs(), &[KNOB]].concat();
        Ok(Grouped { variants, packing_knobs })
    }

    /// The variant that a setting chooses, and the setting of its own knobs.
    fn variant<'s>(&self, setting: &'s [usize]) -> (&Variant, &'s [usize]) {
        let (&group, own) = setting.split_last().expect("there is a value for each knob");
        (self.variants.iter().find(|variant| variant.group == group).expect("the group is one of the knob's"), own)
    }
}

impl Template for Grouped {
    fn name(&self) -> &'static str {
        self.variants[0].template.name()
    }

    fn version(&self) -> u32 {
        self.variants[0].template.version()
    }

    fn knobs(&self) -> Vec<Knob> {
        let of_all = |(at, knob): (usize, &Knob)| {
            let values = self.variants.iter().flat_map(|variant| &variant.knobs[at].values);
            Knob::new(knob.name, values.map(|&value| value as usize))
        };
        let group = Knob::new(KNOB, self.variants.iter().map(|variant| variant.group));
        self.variants[0].knobs.iter().enumerate().map(of_all).chain([group]).collect()
    }

    fn packing_knobs(&self) -> &[&'static str] {
        &self.packing_knobs
    }

    fn is_left_to_tuner(&self, knob: &str) -> bool {
        self.variants.iter().any(|variant| variant.template.is_left_to_tuner(knob))
    }

    fn starts(&self) -> Vec<Vec<usize>> {
        let of_variant = |variant: &Variant| -> Vec<_> {
            let nearest = |start: Vec<usize>| variant.knobs.iter().zip(start).map(|(knob, value)| knob.nearest(value));
            variant.template.starts().into_iter().map(|start| nearest(start).chain([variant.group]).collect()).collect()
        };
        self.variants.iter().flat_map(of_variant).collect()
    }

    fn estimate(&self, setting: &[usize]) -> Result<Estimate, Invalid> {
        let (variant, own) = self.variant(setting);
        let is_offered = variant.knobs.iter().zip(own).all(|(knob, &value)| knob.values.contains(&(value as i64)));
        require(is_offered, "a knob's value is for another lmul")?;
        let mut estimate = variant.template.estimate(own)?;
        estimate.seconds *= 1.0 + ISSUE_SHARE / variant.group as f64;
        estimate.features.push((variant.group as f32).ln());
        Ok(estimate)
    }

    fn build(&self, task: &Task, setting: &[usize]) -> Lowered {
        let (variant, own) = self.variant(setting);
        variant.template.build(task, own)
    }
}
