//! Prologues and epilogues: a task's elementwise steps as an expression that any template can evaluate anywhere.

use rtvm_ir::{Op, Task, ValueId};
use rtvm_kir::{self as kir, Builder, Var};

use crate::Role;
use crate::gather::{Gathered, Indices};
use crate::lowered::Arguments;
use crate::steps::{self, number};
use crate::view::{Axis, Place, Reaxis, View, axes_of, steps_as_one};

/// How a value comes from the task's inputs and its anchor's result, by elementwise steps alone.
#[derive(Clone, Debug)]
pub(crate) struct Expression {
    root: ValueId,
    /// The nodes that it takes, by number, in order.
    steps: Vec<usize>,
    /// The shape of the loop nest that evaluates it.
    pub shape: Vec<usize>,
    /// The inputs that it reads, by number, with their axes in that loop nest.
    pub inputs: Vec<(usize, Vec<Axis>)>,
    /// Set if it uses the result of a Gather, whose data and indices then come first among the inputs.
    gathered: Option<Gathered>,
    /// The axes of the task's output, for an epilogue.
    pub output: Option<Vec<Axis>>,
    /// Roughly, the vector instructions of one evaluation.
    pub cost: usize,
}

impl Expression {
    pub fn of(task: &Task, root: ValueId) -> Expression {
        let graph = &task.graph;
        let mut needed = vec![false; graph.values.len()];
        needed[root.0] = true;
        let mut steps = vec![];
        for (at, node) in graph.nodes.iter().enumerate().rev() {
            if node.op.is_elementwise() && needed[node.output().0] {
                node.inputs.iter().for_each(|input| needed[input.0] = true);
                steps.push(at);
            }
        }
        steps.reverse();
        let cost: usize = steps.iter().map(|&at| steps::cost(&graph.nodes[at].op).unwrap_or(0)).sum();
        let shape = graph.ty(root).extents();
        let gather = task.anchor().filter(|anchor| matches!(anchor.op, Op::Gather(_)) && needed[anchor.output().0]);
        let (gathered, inputs) = gather.map(|anchor| Gathered::of(task, anchor)).unzip();
        let mut inputs = inputs.unwrap_or_default();
        for (at, &value) in graph.inputs.iter().enumerate().filter(|(_, value)| needed[value.0]) {
            inputs.push((at, axes_of(&graph.ty(value).extents(), &task.inputs[at], shape.len())));
        }
        Expression { root, steps, cost: cost + inputs.len(), shape, inputs, gathered, output: None }
    }

    /// The task's result, with the place to store it.
    pub fn epilogue(task: &Task) -> Expression {
        let expression = Expression::of(task, task.result());
        let output = Some(axes_of(&expression.shape, &task.output, expression.shape.len()));
        Expression { output, ..expression }
    }

    /// The task's input that this is, and its axes, if there are no steps.
    pub fn as_input(&self, task: &Task) -> Option<(usize, &[Axis])> {
        let (input, axes) = self.inputs.first()?;
        (task.graph.inputs[*input] == self.root).then_some((*input, axes))
    }

    /// The task's input that this is, if that is known before the first run.
    pub fn as_constant(&self, task: &Task) -> Option<usize> {
        self.as_input(task).map(|(input, _)| input).filter(|&input| task.inputs[input].constant)
    }

    /// Whether it is a chain so long that several evaluations should be interleaved.
    pub fn is_long(&self) -> bool {
        self.cost > 25
    }

    /// The axes of every tensor that it touches.
    pub fn all_axes(&self) -> impl Iterator<Item = &Vec<Axis>> {
        self.output.iter().chain(self.inputs.iter().map(|(_, axes)| axes))
    }

    /// Whether every tensor steps through this axis and the next as through one.
    pub fn steps_as_one(&self, outer: usize) -> bool {
        self.shape[outer] == 1
            || self.all_axes().all(|axes| steps_as_one(axes[outer], axes[outer + 1], self.shape[outer + 1]))
    }

    pub fn reaxis(&mut self, change: Reaxis) {
        if let Reaxis::Remove(at) = change
            && at + 1 < self.shape.len()
        {
            self.shape[at + 1] *= self.shape[at];
        }
        change.apply(&mut self.shape, 1);
        for axes in self.output.iter_mut().chain(self.inputs.iter_mut().map(|(_, axes)| axes)) {
            change.apply(axes, Axis::Strided(0));
        }
    }

    /// Adds leading axes of extent one.
    pub fn raise_rank(&mut self, rank: usize) {
        (self.shape.len()..rank).for_each(|_| self.reaxis(Reaxis::Insert(0)));
    }

    /// Declares its buffers in the stage being built.
    pub fn bind<'t>(&self, b: &mut Builder, arguments: &mut Arguments<'t>) -> Fused<'t> {
        let task = arguments.task;
        let input =
            |(at, axes): &(usize, Vec<Axis>)| (task.graph.inputs[*at], arguments.view(b, Role::Input(*at), axes));
        let mut inputs: Vec<_> = self.inputs.iter().map(input).collect();
        let gather = self.gathered.zip(task.anchor()).map(|(gathered, anchor)| {
            let data = inputs.remove(0).1;
            let indices = match number(&task.graph, anchor.inputs[1]) {
                Some(index) => Indices::Known(index as i64),
                None => Indices::Loaded { view: inputs.remove(0).1, fault: arguments.buffer(b, Role::Fault) },
            };
            (gathered, data, indices)
        });
        let output = self.output.as_ref().map(|axes| arguments.view(b, Role::Output, axes));
        Fused { task, root: self.root, steps: self.steps.clone(), inputs, gather, output }
    }
}

/// An [`Expression`] inside one kernel.
pub(crate) struct Fused<'t> {
    task: &'t Task,
    root: ValueId,
    steps: Vec<usize>,
    inputs: Vec<(ValueId, View)>,
    gather: Option<(Gathered, View, Indices)>,
    output: Option<View>,
}

impl Fused<'_> {
    /// The value at a place, for an expression that does not use the anchor's result.
    pub fn load(&self, b: &mut Builder, place: &Place) -> Var {
        self.evaluate(b, place, None)
    }

    /// Computes the task's result at a place, from the anchor's result there, and stores it.
    pub fn finish(&self, b: &mut Builder, place: &Place, anchored: Option<Var>) {
        let value = self.evaluate(b, place, anchored);
        self.output_view().store(b, place, value);
    }

    /// Asks for what [`Fused::finish`] will touch at a place, of the tensors that change along `axis`.
    pub fn prefetch(&self, b: &mut Builder, place: &Place, axis: usize) {
        let views = self.inputs.iter().map(|(_, view)| view).chain(&self.output);
        for view in views.filter(|view| view.axes[axis] != Axis::Strided(0)) {
            let offset = view.offset(b, &place.coordinates);
            b.push(kir::Stmt::Prefetch(view.buffer, offset));
        }
    }

    pub fn evaluate(&self, b: &mut Builder, place: &Place, anchored: Option<Var>) -> Var {
        self.evaluate_with(b, place, anchored, &[])
    }

    pub fn input_views(&self) -> impl Iterator<Item = &View> {
        self.inputs.iter().map(|(_, view)| view)
    }

    pub fn output_view(&self) -> &View {
        self.output.as_ref().expect("only an epilogue has an output")
    }

    /// `loaded` holds the first so many inputs, in the order of [`Fused::input_views`].
    pub fn evaluate_with(&self, b: &mut Builder, place: &Place, anchored: Option<Var>, loaded: &[Var]) -> Var {
        let graph = &self.task.graph;
        let mut known = vec![None; graph.values.len()];
        self.inputs.iter().zip(loaded).for_each(|((input, _), &var)| known[input.0] = Some(var));
        if let Some(anchor) = self.task.anchor() {
            let gathered = self.gather.as_ref().map(|(gathered, data, indices)| gathered.load(b, place, data, indices));
            known[anchor.output().0] = gathered.or(anchored);
        }
        for node in self.steps.iter().map(|&at| &graph.nodes[at]) {
            let operands: Vec<Var> = node.inputs.iter().map(|&input| self.value(b, place, input, &mut known)).collect();
            known[node.output().0] = Some(steps::step(b, graph, node, &operands));
        }
        self.value(b, place, self.root, &mut known)
    }

    /// Inputs are loaded where they are first used, which keeps few registers busy.
    fn value(&self, b: &mut Builder, place: &Place, value: ValueId, known: &mut [Option<Var>]) -> Var {
        if let Some(constant) = number(&self.task.graph, value) {
            return b.constant(place.ty(), constant as f32);
        }
        *known[value.0].get_or_insert_with(|| {
            let (_, view) = self.inputs.iter().find(|(input, _)| *input == value).expect("bound with the expression");
            view.load(b, place)
        })
    }
}

/// Drops the axes of extent one and joins neighbours that every tensor steps through as one, in expressions over the
/// same axes. `joinable(outer, inner)` speaks of the original axes. Returns the original number of each axis left.
pub(crate) fn collapse(expressions: &mut [&mut Expression], joinable: impl Fn(usize, usize) -> bool) -> Vec<usize> {
    let mut original: Vec<usize> = (0..expressions[0].shape.len()).collect();
    let remove = |expressions: &mut [&mut Expression], original: &mut Vec<usize>, at: usize| {
        expressions.iter_mut().for_each(|expression| expression.reaxis(Reaxis::Remove(at)));
        original.remove(at);
    };
    for at in (0..original.len()).rev() {
        if expressions.iter().all(|expression| expression.shape[at] == 1) {
            remove(expressions, &mut original, at);
        }
    }
    for inner in (1..original.len()).rev() {
        let joins = |expression: &&mut Expression| expression.steps_as_one(inner - 1);
        if joinable(original[inner - 1], original[inner]) && expressions.iter().all(joins) {
            remove(expressions, &mut original, inner - 1);
        }
    }
    original
}
