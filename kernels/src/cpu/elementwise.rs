//! Elementwise steps alone, and copies between layouts.

use itertools::izip;
use rtvm_ir::Task;
use rtvm_kir::{Builder, Cpu, Index, Mask};

use super::{INTERLEAVED, cost, rows};
use crate::fused::{Expression, collapse};
use crate::knob::{MOST, knobs, piece_sizes};
use crate::lowered::Arguments;
use crate::template::{Invalid, Template};
use crate::view::{Axis, Place, Reaxis};
use crate::{Estimate, Knob, Lowered, gather};

/// A work item can take at least so many groups, however short the last axes are.
const ITEM_GROUPS: usize = 512;

/// Orders the axes as the output lies in memory. If an input's elements are neighbours along another axis, that one
/// comes just before the last, so that a transposition uses its cache lines while it has them.
fn order_axes(expression: &mut Expression) {
    let rank = expression.shape.len();
    for at in 0..rank {
        let output = expression.output.as_ref().expect("it is an epilogue");
        let outermost = (at..rank).rev().max_by_key(|&axis| output[axis].outer_stride());
        expression.reaxis(Reaxis::Swap(at, outermost.expect("the range is not empty")));
    }
    collapse(&mut [expression], |_, _| true);
    expression.raise_rank(2);
    let line = expression.shape.len() - 2;
    let contiguous = |axes: &Vec<Axis>| {
        axes[..line].iter().position(|&axis| axis == Axis::Strided(1)).filter(|_| axes[line + 1] != Axis::Strided(0))
    };
    if let Some(axis) = { expression.inputs.iter().find_map(|(_, axes)| contiguous(axes)) } {
        expression.reaxis(Reaxis::Swap(axis, line));
    }
}

/// The axis that vectors lie along: a blocked one if a tensor has one, else the last unless the lines are better.
fn vector_axis(task: &Task, expression: &Expression, lanes: usize) -> usize {
    let blocked = |axes: &Vec<Axis>| axes.iter().position(|axis| matches!(axis, Axis::Blocked { .. }));
    let [.., lines, last] = expression.shape[..] else { unreachable!("there are two axes or more") };
    // Checking an index for each lane costs more than any stride.
    let takes_lines = match gather::index_axes(task, expression) {
        Some([.., Axis::Strided(0), Axis::Strided(1..)]) => lines >= lanes / 2,
        Some([.., Axis::Strided(1..), Axis::Strided(0)]) => false,
        _ => last <= lanes / 2 && lines >= lanes,
    };
    expression.all_axes().find_map(blocked).unwrap_or(expression.shape.len() - 1 - usize::from(takes_lines))
}

/// The loop nest is `[outer.., line, inner.., last]`. A work item takes some lines of one outer position, all of the
/// inner axes, and a piece of the last.
pub struct Elementwise {
    cpu: Cpu,
    expression: Expression,
    axis: usize,
    /// The elements of `axis` that are handled together: a vector, a whole block, or a few vectors to interleave.
    group: usize,
}

knobs! {
    struct Setting {
        /// What a work item takes, in groups.
        item_lines: usize,
        item_length: usize,
    }
}

impl Elementwise {
    pub fn new(task: &Task, cpu: &Cpu) -> Elementwise {
        let mut expression = Expression::epilogue(task);
        order_axes(&mut expression);
        let axis = vector_axis(task, &expression, cpu.lanes);
        let block = |axes: &Vec<Axis>| match axes[axis] {
            Axis::Blocked { block, .. } if block <= 4 * cpu.lanes => block.next_multiple_of(cpu.lanes),
            _ => cpu.lanes,
        };
        let mut group = expression.all_axes().map(block).max().unwrap_or(cpu.lanes);
        if expression.is_long() && axis + 1 == expression.shape.len() {
            group = group.max(INTERLEAVED * cpu.lanes);
        }
        Elementwise { cpu: cpu.clone(), expression, axis, group }
    }

    /// The loop nest's extents, counting groups along the vector axis.
    fn steps(&self) -> Vec<usize> {
        let mut steps = self.expression.shape.clone();
        steps[self.axis] = steps[self.axis].div_ceil(self.group);
        steps
    }

    fn line_axis(&self) -> usize {
        let steps = self.steps();
        (0..steps.len() - 1).rfind(|&axis| steps[axis..].iter().product::<usize>() >= ITEM_GROUPS).unwrap_or(0)
    }

    /// What a work item takes of each axis.
    fn item(&self, setting: Setting) -> Vec<usize> {
        let (steps, line) = (self.steps(), self.line_axis());
        [&vec![1; line][..], &[setting.item_lines], &steps[line + 1..steps.len() - 1], &[setting.item_length]].concat()
    }

    /// How many work items there are along each axis.
    fn grid(&self, setting: Setting) -> Vec<usize> {
        self.steps().into_iter().zip(self.item(setting)).map(|(steps, piece)| steps.div_ceil(piece)).collect()
    }
}

impl Template for Elementwise {
    fn name(&self) -> &'static str {
        "cpu_elementwise"
    }

    fn version(&self) -> u32 {
        2
    }

    fn knobs(&self) -> Vec<Knob> {
        let steps = self.steps();
        let (lines, last) = (steps[self.line_axis()], steps[steps.len() - 1]);
        let choices = Choices { item_lines: piece_sizes(lines).collect(), item_length: piece_sizes(last).collect() };
        choices.knobs()
    }

    fn starts(&self) -> Vec<Vec<usize>> {
        vec![Setting { item_lines: 1, item_length: MOST }.numbers()]
    }

    fn estimate(&self, setting: &[usize]) -> Result<Estimate, Invalid> {
        let (setting, cpu, steps) = (Setting::of(setting), &self.cpu, self.steps());
        let groups = steps.iter().product::<usize>() as f64;
        let items: usize = self.grid(setting).iter().product();
        let bytes = (self.group * size_of::<f32>() * self.expression.all_axes().count()) as f64;
        let arithmetic = cost::expression_cycles(cpu, &self.expression, self.axis) * (self.group / cpu.lanes) as f64;
        let each = arithmetic.max(bytes * cost::reuse_cycles(cpu, groups * bytes)) + 20.0 / setting.item_length as f64;
        let share = self.item(setting).iter().product::<usize>() as f64 / groups;
        Ok(cost::estimate(cpu, cost::stage_cycles(cpu, groups * each, items, share), &[groups, each, items as f64]))
    }

    fn build(&self, task: &Task, setting: &[usize]) -> Lowered {
        let setting = Setting::of(setting);
        let (steps, grid, lanes) = (self.steps(), self.grid(setting), self.cpu.lanes);
        let mut arguments = Arguments::new(task);
        let mut b = Builder::new("elementwise", grid.iter().product(), 1);
        let fused = self.expression.bind(&mut b, &mut arguments);
        let item = b.item();
        let position = b.unflatten(&item, &grid);
        let (extent, item) = (self.expression.shape[self.axis], self.item(setting));
        let pieces = izip!(&position, item, steps).map(|(at, size, steps)| rows::piece(&mut b, at, size, steps));
        let pieces: Vec<_> = pieces.collect();
        rows::for_each_in(&mut b, &pieces, &mut |b, coordinates| {
            let first = &coordinates[self.axis] * self.group;
            let finish = |b: &mut Builder, offset: usize, mask: fn(Index) -> Mask| {
                let mut coordinates = coordinates.to_vec();
                coordinates[self.axis] = &first + offset;
                let mask = mask(Index::from(extent) - &first - offset);
                fused.finish(b, &Place { coordinates, axis: self.axis, lanes, mask }, None);
            };
            let offsets = (0..self.group).step_by(lanes);
            b.branch(
                (&first + self.group).below(extent + 1),
                |b| b.interleave(offsets.clone(), |b, offset| finish(b, offset, |_| Mask::All)),
                |b| {
                    for offset in offsets.clone() {
                        b.when((&first + offset).below(extent), |b| finish(b, offset, Mask::First));
                    }
                },
            );
        });
        arguments.finish([b])
    }
}
