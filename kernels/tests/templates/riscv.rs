//! The inner loops of the default convolutions for the SpacemiT K1, in LLVM's model of its core.

use rtvm_ir::{Layout, Task};
use rtvm_kernels::Space;
use rtvm_kir::{Cpu, Isa, Target};

const VLEN: usize = 256;
const TRIPS: usize = 20;

/// Channels, filters, the input's side, the window's side, and the stride.
type Layer = [usize; 5];

const RESNET: [Layer; 11] = [
    [3, 64, 224, 7, 2],
    [64, 64, 56, 3, 1],
    [64, 128, 56, 3, 2],
    [64, 128, 56, 1, 2],
    [128, 128, 28, 3, 1],
    [128, 256, 28, 3, 2],
    [128, 256, 28, 1, 2],
    [256, 256, 14, 3, 1],
    [256, 512, 14, 3, 2],
    [256, 512, 14, 1, 2],
    [512, 512, 7, 3, 1],
];

const YOLO: [Layer; 11] = [
    [3, 16, 320, 3, 2],
    [16, 32, 160, 3, 2],
    [32, 32, 80, 3, 1],
    [32, 64, 80, 3, 2],
    [64, 64, 40, 3, 1],
    [64, 128, 40, 3, 2],
    [128, 128, 20, 3, 1],
    [128, 256, 20, 3, 2],
    [256, 256, 10, 3, 1],
    [512, 256, 10, 1, 1],
    [32, 80, 40, 1, 1],
];

fn convolution([channels, filters, side, window, stride]: Layer, is_integer: bool) -> Task {
    let (input, weights) =
        (format!("[1,{channels},{side},{side}]"), format!("[{filters},{channels},{window},{window}]"));
    let pad = window / 2;
    let window =
        format!("{{groups=1, strides=[{stride},{stride}], dilations=[1,1], pads=[[{pad},{pad}],[{pad},{pad}]]}}");
    let text = if is_integer {
        format!(
            "input %x: u8{input}\ninput %w: i8{weights}\nconst %zero: u8[] = [0]\n%sums = conv(%x, %w, %zero) {window}
            %floats = cast(%sums) {{to=f32}}\n%y = cast(%floats) {{to=u8}}\noutput y = %y"
        )
    } else {
        format!(
            "input %x: f32{input}\ninput %w: f32{weights}\n%c = conv(%x, %w) {window}\n%y = relu(%c)\noutput y = %y"
        )
    };
    let mut task = Task::plain(text.parse().unwrap());
    (task.inputs[1].constant, task.inputs[1].narrow, task.output.layout) = (true, is_integer, Layout::Blocked(16));
    if channels % 16 == 0 {
        task.inputs[0].layout = Layout::Blocked(16);
    }
    task
}

/// The innermost loops that multiply into a register tile, each with the `vsetvli` that it runs under.
fn tile_loops(assembly: &str) -> Vec<(&str, Vec<&str>)> {
    let lines: Vec<_> = assembly.lines().map(|line| line.split_once(":  ").unwrap().1).collect();
    let distance = |line: &str| line.split_once("  #")?.0.rsplit(' ').next()?.parse::<isize>().ok();
    let tile_loop = |(end, line): (usize, &&str)| {
        let start = end.checked_add_signed(distance(line).filter(|&distance| distance < 0)? / 4)?;
        let body = &lines[start..=end];
        let is_innermost = body[..body.len() - 1].iter().all(|line| distance(line).is_none_or(|distance| distance > 0));
        let stores =
            body.iter().any(|line| line.starts_with("vse32") || line.starts_with("vse16") || line.starts_with("vse8"));
        let setting = *lines[..start].iter().rfind(|line| line.starts_with("vset"))?;
        (is_innermost && !stores && body.iter().any(is_multiply_add)).then(|| (setting, body.to_vec()))
    };
    lines.iter().enumerate().filter_map(tile_loop).collect()
}

fn is_multiply_add(line: &&str) -> bool {
    line.starts_with("vfmacc.vf") || line.starts_with("vwmacc.vx")
}

/// In either type the core multiplies and adds one register of 32-bit sums a cycle. Gives the least share of that rate.
fn slowest_loop(layer: Layer, is_integer: bool) -> Option<f64> {
    let cpu = Cpu::typical(Isa::Rvv { vlen: VLEN, zvfh: true }, 4);
    let space = Space::of(&convolution(layer, is_integer), &Target::Cpu(cpu.clone())).unwrap();
    let schedule = space.default_schedule();
    let assembly = rtvm_codegen::cpu::compile(&space.build(&schedule).unwrap().stages[0], &cpu).unwrap().assembly();
    let loops = tile_loops(&assembly);
    assert!(!loops.is_empty(), "{layer:?} has no inner loop\n{assembly}");
    let region = |(setting, body): &(&str, Vec<&str>)| {
        let [width, group] = [2, 3].map(|at| setting.split(", ").nth(at).unwrap().to_uppercase());
        // The model has no prefetch, so it counts as a load.
        let body = body.join("\n").replace("prefetch.r ", "lb zero, ");
        format!(
            "# LLVM-MCA-BEGIN\n# LLVM-MCA-RISCV-LMUL {group}\n# LLVM-MCA-RISCV-SEW {width}\n{body}\n# LLVM-MCA-END\n"
        )
    };
    let source: String = loops.iter().map(region).collect();
    let trips = format!("-iterations={TRIPS}");
    let options = ["-mtriple=riscv64", "-mcpu=spacemit-x60", "-all-views=false", "-summary-view", &trips];
    let report = rtvm_cpu_rig::llvm("mca", &options, &source)?;
    let cycles = report.lines().filter_map(|line| line.strip_prefix("Total Cycles:")?.trim().parse::<f64>().ok());
    let registers =
        |body: &[&str]| TRIPS * body.iter().copied().filter(is_multiply_add).count() * schedule["lmul"] as usize;
    let shares: Vec<_> = loops.iter().zip(cycles).map(|((_, body), cycles)| registers(body) as f64 / cycles).collect();
    assert_eq!(shares.len(), loops.len());
    println!("{layer:?}: {shares:.3?} {schedule:?}");
    shares.into_iter().reduce(f64::min)
}

#[test]
fn inner_loops_reach_most_of_the_multiply_add_rate() {
    let layers = RESNET.map(|layer| (layer, false)).into_iter().chain(YOLO.map(|layer| (layer, true)));
    let shares = layers.filter_map(|(layer, is_integer)| Some((layer, slowest_loop(layer, is_integer)?)));
    let outside: Vec<_> = shares.filter(|(_, share)| !(0.85..=1.0).contains(share)).collect();
    assert!(outside.is_empty(), "{outside:.3?}");
}

#[test]
fn lmul_is_offered_as_far_as_vectors_lie_within_blocks() {
    let groups = |vlen| {
        let target = Target::Cpu(Cpu::typical(Isa::Rvv { vlen, zvfh: false }, 4));
        let space = Space::of(&convolution(RESNET[1], false), &target).unwrap();
        space.knobs().iter().find(|knob| knob.name == "lmul").unwrap().values.clone()
    };
    assert_eq!([128, 256, 512].map(groups), [vec![1, 2, 4], vec![1, 2], vec![1]]);
}
