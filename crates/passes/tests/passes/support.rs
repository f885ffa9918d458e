//! A pretend backend, and an executor that holds programs to all that they promise the runtime.

use itertools::Itertools;
use rtvm_ir::{DType, Graph, Layout, Node, Op, Operand, Tensor, TensorType};
use rtvm_ops::{cast, evaluate, random, read_operand, relative_error, run_graph, write_operand};
use rtvm_passes::{Backend, Device, Options, Program, TensorId, TensorKind, Work};

const UNWRITTEN: u8 = 0xff;

pub struct Kernels {
    pub device: Device,
    pub block: usize,
    /// The operators without a kernel.
    pub lacks: &'static [&'static str],
    pub prologues: bool,
    pub views: bool,
    pub chains: bool,
}

pub const CPU: Kernels = Kernels {
    device: Device::Cpu,
    block: 8,
    lacks: &["softmax", "batchnorm", "pad", "resize", "slice", "cumulative"],
    prologues: true,
    views: true,
    chains: false,
};
pub const GPU: Kernels = Kernels {
    device: Device::Gpu,
    block: 4,
    lacks: &["erf", "batchnorm", "pad", "resize", "slice", "cumulative"],
    prologues: true,
    views: true,
    chains: false,
};

impl Backend for Kernels {
    fn device(&self) -> Device {
        self.device
    }

    fn supports(&self, _: &Graph, node: &Node) -> Result<(), String> {
        let name = node.op.name();
        if self.lacks.contains(&name) { Err(format!("no {} kernel for {name}", self.device)) } else { Ok(()) }
    }

    fn takes_prologue(&self, _: &Graph, node: &Node) -> bool {
        self.prologues && matches!(node.op, Op::Conv(_) | Op::Reduce(_))
    }

    fn preferred_layout(&self, graph: &Graph, node: &Node) -> Layout {
        let channels = graph.ty(node.output()).shape[1].extent();
        if matches!(&node.op, Op::Conv(conv) if conv.groups == 2) { Layout::Plain } else { self.layout_for(channels) }
    }

    fn layout_for(&self, channels: usize) -> Layout {
        Layout::Blocked(if self.device == Device::Gpu { channels.next_multiple_of(self.block) } else { self.block })
    }

    fn takes_views(&self, dtype: DType) -> bool {
        self.views && (dtype == DType::F32 || dtype.is_byte())
    }

    fn takes_chains(&self) -> bool {
        self.chains
    }

    fn fallback(&self) -> Option<&dyn Backend> {
        (self.device == Device::Gpu).then_some(&CPU)
    }
}

/// Parses the text form with two shorthands. `weights %w: f32[8,8,3]` is a seeded constant, and `SAME` stands for the
/// window attributes that keep the extent under a kernel of 3.
pub fn graph(text: &str) -> Graph {
    let mut table = Vec::new();
    let mut lines = text.lines().map(|line| match line.trim().strip_prefix("weights ") {
        Some(declaration) => {
            let declared: Graph = format!("input {declaration}").parse().unwrap();
            let TensorType { dtype, .. } = declared.values[0].ty;
            table.push(random(dtype, &declared.values[0].ty.extents(), 100 + table.len() as u64));
            format!("const {declaration} = @{}", table.len() - 1)
        }
        None => line.replace("SAME", "strides=[1], dilations=[1], pads=[[1,1]]"),
    });
    let text = lines.join("\n");
    Graph::parse_with_table(&text, &table).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

pub fn without(pass: &str) -> Options {
    Options { disabled: vec![pass.into()], ..Options::default() }
}

/// Seeded inputs, with 2 for every open extent.
pub fn inputs(graph: &Graph) -> Vec<Tensor> {
    let shape = |ty: &TensorType| ty.shape.iter().map(|extent| extent.as_usize().unwrap_or(2)).collect_vec();
    graph.inputs.iter().map(|&x| random(graph.ty(x).dtype, &shape(graph.ty(x)), x.0 as u64)).collect()
}

/// A [`rtvm_passes::Runner`].
pub fn by_reference(graph: Graph, samples: &[Vec<Tensor>], visit: &mut dyn FnMut(Vec<Tensor>)) -> Result<(), String> {
    samples.iter().try_for_each(|inputs| run_graph(&graph, inputs).map(&mut *visit)).map_err(|error| error.to_string())
}

/// The largest error of any output on the seeded inputs.
pub fn error(graph: &Graph, actual: &[Tensor]) -> f64 {
    let expected = run_graph(graph, &inputs(graph)).unwrap();
    assert!(actual.iter().map(Tensor::ty).eq(expected.iter().map(Tensor::ty)), "the outputs' types differ in\n{graph}");
    actual.iter().zip(&expected).map(|(actual, expected)| relative_error(actual, expected)).fold(0.0, f64::max)
}

pub fn lower(graph: &Graph, backend: &Kernels, options: &Options) -> rtvm_passes::Result<Program> {
    rtvm_passes::lower(graph.clone(), backend, options, &mut |_, _| {})
}

/// Lowers the graph, and checks that the program gives exactly the reference's numbers.
pub fn lowered(graph: &Graph, backend: &Kernels, options: &Options) -> Program {
    let program = lower(graph, backend, options).unwrap();
    assert_eq!(error(graph, &execute(&program, &inputs(graph))), 0.0, "{graph}\n{program}");
    program
}

/// Each step's operators, such as `conv+add+relu`.
pub fn steps(program: &Program) -> Vec<String> {
    let describe = |step: &rtvm_passes::Step| match &step.work {
        Work::Kernel(task) if program.tasks[*task].graph.nodes.is_empty() => "copy".into(),
        Work::Kernel(task) => program.tasks[*task].graph.nodes.iter().map(|node| node.op.name()).join("+"),
        Work::Host(op) => format!("host {}", op.name()),
        Work::Copy => format!("to {}", program.tensor(step.outputs[0]).device),
    };
    program.steps.iter().map(describe).collect()
}

/// Runs a program on stored bytes, which start as NaN. It rounds what is stored, and nothing else.
pub fn execute(program: &Program, inputs: &[Tensor]) -> Vec<Tensor> {
    let initial = program.tensors.iter().map(|tensor| match &tensor.kind {
        TensorKind::Input(index) => inputs[*index].bytes().to_vec(),
        TensorKind::Constant(data) => data.bytes().to_vec(),
        TensorKind::View { .. } => Vec::new(),
        TensorKind::Temporary | TensorKind::Output(_) => vec![UNWRITTEN; tensor.bytes()],
    });
    let mut memory = initial.collect_vec();
    let window = |id: TensorId| program.offset(id)..program.offset(id) + program.tensor(id).bytes();
    let load = |memory: &[Vec<u8>], id: TensorId| {
        let (info, root) = (program.tensor(id), program.root(id));
        assert_eq!((info.device, info.storage), (program.tensor(root).device, program.tensor(root).storage));
        cast(&read_operand(&memory[root.0][window(id)], &info.shape, &info.operand()), info.dtype)
    };
    let operand = |&id: &TensorId| program.tensor(id).operand();
    let is_dense = |id: &TensorId| (program.tensor(*id).layout, program.tensor(*id).view) == (Layout::Plain, None);
    let is_for_host = |id: &TensorId| {
        let info = program.tensor(*id);
        is_dense(id) && (info.device, info.storage) == (Device::Cpu, info.dtype)
    };
    for step in &program.steps {
        let operands = step.inputs.iter().map(|&id| load(&memory, id)).collect_vec();
        let mut touched = step.inputs.iter().chain(&step.outputs);
        let results = match &step.work {
            Work::Kernel(task) => {
                let task = &program.tasks[*task];
                task.verify().unwrap_or_else(|error| panic!("{error}\n{}", task.graph));
                let lie = |operand: Operand| (operand.layout, operand.storage, operand.constant, operand.view);
                assert!(touched.clone().map(operand).map(lie).eq(task.operands().map(|(_, operand)| lie(*operand))));
                assert!(touched.clone().all(|&id| program.tensor(id).device == step.device));
                assert!(step.device == Device::Cpu || touched.all(|&id| program.offset(id).is_multiple_of(256)));
                run_graph(&task.graph, &operands).unwrap()
            }
            Work::Host(op) => {
                assert!(touched.all(is_for_host));
                evaluate(op, &operands.iter().collect_vec()).unwrap()
            }
            Work::Copy => {
                assert!(touched.clone().all(is_dense) && touched.map(|id| operand(id).storage).all_equal());
                operands
            }
        };
        for (&id, result) in step.outputs.iter().zip_eq(results) {
            let (info, root) = (program.tensor(id), program.root(id));
            assert!(matches!(program.tensor(root).kind, TensorKind::Temporary | TensorKind::Output(_)));
            assert_eq!(result.shape(), info.shape);
            // A kernel may write its padding lanes too, so they must be nobody else's.
            let (buffer, mut padded) = (&mut memory[root.0][window(id)], info.shape.clone());
            if let Layout::Blocked(block) = info.layout {
                padded[1] = padded[1].next_multiple_of(block);
            }
            let before = read_operand(buffer, &padded, &info.operand());
            assert!(before.bytes().iter().all(|&byte| byte == UNWRITTEN), "an element is written twice in\n{program}");
            write_operand(
                &cast(&Tensor::from_vec(&*padded, vec![f32::NAN; before.len()]), info.dtype),
                &info.operand(),
                buffer,
            );
            write_operand(&result, &info.operand(), buffer);
        }
    }
    for (index, port) in program.outputs.iter().enumerate() {
        assert_eq!(program.tensor(program.root(port.tensor)).kind, TensorKind::Output(index));
    }
    assert!(program.inputs.iter().chain(&program.outputs).all(|port| is_for_host(&port.tensor)));
    program.outputs.iter().map(|port| load(&memory, port.tensor)).collect()
}
