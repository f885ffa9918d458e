//! Whole plans at 16 lanes, with their layouts, packed weights and arena, on the test rig's AVX-512 machines.

#[path = "../../../passes/tests/passes/generate/mod.rs"]
mod generate;

use std::collections::BTreeMap;
use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::StdRng;
use rtvm_cpu_rig::{Arguments, Job, Machine, POISON, Stage, machines};
use rtvm_ir::{DType, Graph, Tensor};
use rtvm_kernels::{Schedule, Space};
use rtvm_kir::Isa;
use rtvm_passes::{TensorKind, Work};

use super::{FAULT_BYTES, Place, Port, SegmentPlan, Slot};
use crate::{Model, Module, Options, chip};

const ARENA: usize = 0;

/// One run of a plan. Its memory is the arena, then the inputs, outputs and weights, then constants as they are met.
struct Run {
    name: String,
    plan: Arc<SegmentPlan>,
    memory: Arguments,
    done: usize,
}

impl Run {
    fn new(name: String, model: &Model, inputs: &[Tensor]) -> Run {
        let plan = model.plan().unwrap();
        let [part] = &plan.parts[..] else { panic!("{name} has several segments") };
        let plan = Arc::clone(part.segment.as_ref().unwrap());
        let mut memory = vec![vec![POISON; plan.memory.host_arena]];
        memory.extend(inputs.iter().map(|input| input.bytes().to_vec()));
        memory.extend(plan.outputs.iter().map(|port| vec![POISON; port.bytes()]));
        memory.extend(plan.memory.weights.iter().map(|wanted| {
            let mut bytes = vec![POISON; wanted.bytes()];
            wanted.packing.as_ref().expect("a CPU reads other constants in place").pack(&wanted.tensor, &mut bytes);
            bytes
        }));
        let mut run = Run { name, plan: Arc::clone(&plan), memory, done: 0 };
        plan.memory
            .faults
            .iter()
            .for_each(|fault| run.bytes(fault.step, fault.slot).copy_from_slice(&[0; FAULT_BYTES]));
        run
    }

    fn place(&mut self, slot: &Slot) -> (usize, usize) {
        let (inputs, outputs) = (self.plan.inputs.len(), self.plan.outputs.len());
        match &slot.place {
            Place::Arena(_, offset) => (ARENA, offset + slot.offset),
            Place::Input(input) => (1 + input, slot.offset),
            Place::Output(output) => (1 + inputs + output, slot.offset),
            Place::Weight(weight) => (1 + inputs + outputs + weight, slot.offset),
            Place::Constant(tensor) => {
                self.memory.push(tensor.bytes().to_vec());
                (self.memory.len() - 1, slot.offset)
            }
        }
    }

    fn slots(&self, step: usize) -> Vec<Slot> {
        self.plan.memory.slots[self.plan.steps[step].slots.clone()].to_vec()
    }

    fn bytes(&mut self, step: usize, slot: usize) -> &mut [u8] {
        let slot = &self.slots(step)[slot];
        let (buffer, offset) = self.place(slot);
        &mut self.memory[buffer][offset..][..slot.bytes]
    }

    /// Does the reference operators that come next, and gives the kernels that follow them.
    fn next_job(&mut self) -> Job {
        let (plan, mut stages) = (Arc::clone(&self.plan), vec![]);
        for (number, step) in plan.program.steps.iter().enumerate().skip(self.done) {
            match (plan.steps[number].kernel, &step.work) {
                (Some(kernel), _) => {
                    let places: Vec<_> = self.slots(number).iter().map(|slot| self.place(slot)).collect();
                    let kernels = plan.kernels[kernel].lowered().stages.into_iter();
                    stages.extend(kernels.map(|kernel| Stage { kernel, places: places.clone() }));
                }
                _ if !stages.is_empty() => break,
                (None, Work::Host(op)) => {
                    let operand = |(slot, &id)| {
                        let found = plan.program.tensor(id);
                        match &found.kind {
                            TensorKind::Constant(constant) => constant.clone(),
                            _ => {
                                Tensor::from_bytes(found.dtype, found.shape.clone(), self.bytes(number, slot)).unwrap()
                            }
                        }
                    };
                    let operands: Vec<_> = step.inputs.iter().enumerate().map(operand).collect();
                    let results = rtvm_ops::evaluate(op, &operands.iter().collect::<Vec<_>>()).unwrap();
                    for (slot, result) in (operands.len()..).zip(results) {
                        self.bytes(number, slot).copy_from_slice(result.bytes());
                    }
                }
                (None, _) => {
                    let source = self.bytes(number, 0).to_vec();
                    self.bytes(number, 1).copy_from_slice(&source);
                }
            }
            self.done += 1;
        }
        Job { name: self.name.clone(), stages, arguments: std::mem::take(&mut self.memory), extents: vec![] }
    }

    fn outputs(&self) -> Vec<Tensor> {
        let output = |(port, bytes): (&Port, &Vec<u8>)| Tensor::from_bytes(port.dtype, port.shape.clone(), bytes);
        self.plan.outputs.iter().zip(&self.memory[1 + self.plan.inputs.len()..]).map(|x| output(x).unwrap()).collect()
    }
}

/// The runs share their boots of an emulated machine.
fn finish(machine: &Machine, runs: &mut [Run]) {
    let mut runs: Vec<_> = runs.iter_mut().collect();
    while !runs.is_empty() {
        let jobs: Vec<_> = runs.iter_mut().map(|run| run.next_job()).collect();
        runs.iter_mut().zip(machine.run(&jobs)).for_each(|(run, memory)| run.memory = memory);
        runs.retain(|run| run.done < run.plan.steps.len());
    }
}

fn wide_machines() -> impl Iterator<Item = Machine> {
    machines().into_iter().filter(|machine| matches!(machine.cpu.isa, Isa::Avx512 { .. }))
}

fn model_for(machine: &Machine, graph: Graph, options: Options) -> Model {
    let options = Options { target: chip::target_name(machine.cpu.isa), threads: Some(3), ..options };
    Model::new(graph, BTreeMap::new(), options, vec![]).unwrap()
}

/// Each graph under its default schedules and under random ones.
fn assert_right(machine: &Machine, graphs: &[Graph], tolerance: f64) {
    let (mut runs, mut expected, mut random) = (vec![], vec![], StdRng::seed_from_u64(0));
    for graph in graphs {
        let (model, inputs) = (model_for(machine, graph.clone(), Options::default()), generate::random_inputs(graph));
        let draw = |kernel: &crate::Kernel| {
            let space = Space::of(&kernel.task, &model.hardware().target).unwrap();
            (kernel.key.clone(), space.random_schedule(&mut random))
        };
        let drawn: BTreeMap<String, Schedule> = model.plan().unwrap().kernels.iter().map(draw).collect();
        let name = format!("{graph}\non {} with the defaults or {drawn:?}", machine.cpu.isa);
        runs.extend([&model, &model.with_schedules(vec![Arc::new(drawn)])].map(|m| Run::new(name.clone(), m, &inputs)));
        expected.push(rtvm_ops::run_graph(graph, &inputs).unwrap());
    }
    finish(machine, &mut runs);
    for (at, run) in runs.iter().enumerate() {
        let error = generate::difference(&run.outputs(), &expected[at / 2]);
        assert!(error < tolerance, "an error of {error} in\n{}", run.name);
    }
}

/// `const` lines take seeded weights.
fn with_weights(lines: &str, weights: &[(&str, &[usize])]) -> Graph {
    let declare = |(at, (name, shape)): (usize, &(&str, &[usize]))| format!("const %{name}: f32{shape:?} = @{at}\n");
    let text: String = weights.iter().enumerate().map(declare).chain([lines.to_owned()]).collect();
    let tensor = |((_, shape), seed): (&(&str, &[usize]), u64)| rtvm_ops::random(DType::F32, shape, seed);
    Graph::parse_with_table(&text, &weights.iter().zip(1..).map(tensor).collect::<Vec<_>>()).unwrap()
}

/// An inverted residual, a pool, a concatenation and a classifier. Few of its channel counts fill whole vectors.
fn convolutional() -> Graph {
    let (padded, dense) = ("dilations=[1,1], pads=[[1,1],[1,1]]", "dilations=[1,1], pads=[[0,0],[0,0]]");
    let lines = format!(
        "input %x: f32[1,3,19,21]
         %stem = conv(%x, %w0) {{groups=1, strides=[2,2], {padded}}}
         %a = relu(%stem)
         %wide = conv(%a, %w1) {{groups=1, strides=[1,1], {dense}}}
         %b = tanh(%wide)
         %apart = conv(%b, %w2) {{groups=72, strides=[1,1], {padded}}}
         %narrow = conv(%apart, %w3) {{groups=1, strides=[1,1], {dense}}}
         %c = add(%narrow, %a)
         %d = conv(%c, %w4) {{groups=1, strides=[1,1], {padded}}}
         %e = concat(%d, %c) {{axis=1}}
         %f = pool(%e) {{kind=max, kernel=[3,3], strides=[2,2], {padded}}}
         %g = conv(%f, %w5) {{groups=1, strides=[1,1], {padded}}}
         %mean = reduce(%g) {{op=mean, axes=[2,3]}}
         %y = matmul(%mean, %w6)
         output y = %y
         output features = %g"
    );
    let weights: [(_, &[usize]); 7] = [
        ("w0", &[24, 3, 3, 3]),
        ("w1", &[72, 24, 1, 1]),
        ("w2", &[72, 1, 3, 3]),
        ("w3", &[24, 72, 1, 1]),
        ("w4", &[32, 24, 3, 3]),
        ("w5", &[17, 56, 3, 3]),
        ("w6", &[17, 10]),
    ];
    with_weights(&lines, &weights)
}

/// One encoder layer over 13 tokens, with three heads of 8.
fn transformer() -> Graph {
    let head = |name: &str| {
        format!(
            "%{name}0 = matmul(%n, %w{name})\n%{name}1 = reshape(%{name}0) {{shape=[1,13,3,8]}}
             %{name} = transpose(%{name}1) {{perm=[0,2,1,3]}}\n"
        )
    };
    let lines = format!(
        "input %x: f32[13,24]\ninput %mask: f32[1,1,1,13]
         %n = norm(%x) {{axis=1, epsilon=1e-5, kind=layer}}
         {}%heads = attention(%q, %k, %v, %mask) {{scale=0.05}}
         %joined = transpose(%heads) {{perm=[0,2,1,3]}}
         %rows = reshape(%joined) {{shape=[13,24]}}
         %sum = add(%rows, %x)
         %m = norm(%sum) {{axis=1, epsilon=1e-5, kind=layer}}
         %up = matmul(%m, %w1)
         %hidden = gelu(%up)
         %down = matmul(%hidden, %w2)
         %y = add(%down, %sum)
         output y = %y",
        ["q", "k", "v"].map(head).concat()
    );
    with_weights(
        &lines,
        &[("wq", &[24, 24]), ("wk", &[24, 24]), ("wv", &[24, 24]), ("w1", &[24, 100]), ("w2", &[100, 24])],
    )
}

#[test]
fn whole_plans_are_right() {
    let quantised = |seed| rtvm_passes::simplify(generate::random_quantised_graph(seed), &Default::default()).unwrap();
    for machine in wide_machines() {
        // VNNI changes nothing else.
        if !machine.cpu.isa.has_dot_products() {
            let graphs = [convolutional(), transformer()].into_iter();
            assert_right(
                &machine,
                &graphs.chain(generate::seeds(20).map(generate::random_graph)).collect::<Vec<_>>(),
                1e-4,
            );
        }
        assert_right(&machine, &generate::seeds(10).map(quantised).collect::<Vec<_>>(), 1e-6);
    }
}

#[test]
#[ignore = "takes minutes under Bochs, and needs RTVM_MODULE to name a compiled model"]
fn a_module_gives_what_avx2_gives() {
    let module = Module::open(std::env::var_os("RTVM_MODULE").expect("RTVM_MODULE is not set").as_ref()).unwrap();
    let options = Options { target: "x86_64:avx2".to_owned(), ..module.options };
    let narrow = Model::new(module.graph.clone(), BTreeMap::new(), options.clone(), vec![]).unwrap();
    let inputs = narrow.seeded_inputs(&Default::default()).unwrap();
    let expected = narrow.prepare_on(&inputs).unwrap().run(&inputs).unwrap();
    let has_integers = crate::vnni::has_integer_layers(&module.graph);
    for machine in wide_machines().filter(|machine| has_integers || !machine.cpu.isa.has_dot_products()) {
        let model = model_for(&machine, module.graph.clone(), options.clone());
        let mut runs = [Run::new(machine.cpu.isa.to_string(), &model, &inputs)];
        finish(&machine, &mut runs);
        let error = generate::difference(&runs[0].outputs(), &expected);
        println!("{}: off by {error:e}", machine.cpu.isa);
        assert!(error < 1e-4);
    }
}
