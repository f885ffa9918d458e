//! Times a convolution and a matrix product on wgpu's first adapter: as a naive shader, with a thread for each result,
//! and as rtvm compiles them, untuned and tuned. rtvm's times include its copies and changes of layout.
//!
//! `cargo bench -p rtvm-benches --bench wgpu`. Tuning goes on from the store `RTVM_BENCH_STORE`, if that is set, for
//! `RTVM_BENCH_TRIALS` trials of each case.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use rtvm_ir::{DType, Graph, Tensor};
use rtvm_runtime::{Model, Options, Shapes};
use rtvm_tune::{Settings, Shipped, Store};
use wgpu::BufferUsages;
use wgpu::util::DeviceExt;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const WORKER: &str = "--tuning-worker";
const RUNS: usize = 5;
const THREADS: usize = 64;

struct Case {
    name: &'static str,
    input: &'static [usize],
    weights: &'static [usize],
    operator: &'static str,
    /// Adds to `sum` the terms of the result numbered `at`.
    naive: &'static str,
}

const CASES: [Case; 2] = [
    Case {
        name: "conv 3x3 128->128 28x28",
        input: &[1, 128, 28, 28],
        weights: &[128, 128, 3, 3],
        operator: "conv(%x, %w) {groups=1, strides=[1,1], dilations=[1,1], pads=[[1,1],[1,1]]}",
        naive: "for (var channel = 0; channel < 128; channel++) {
              for (var tap = 0; tap < 9; tap++) {
                let row = at / 28 % 28 + tap / 3 - 1;
                let column = at % 28 + tap % 3 - 1;
                if row >= 0 && row < 28 && column >= 0 && column < 28 {
                  sum += x[(channel * 28 + row) * 28 + column] * w[(at / 784 * 128 + channel) * 9 + tap];
                }
              }
            }",
    },
    Case {
        name: "matmul 512x512x512",
        input: &[512, 512],
        weights: &[512, 512],
        operator: "matmul(%x, %w)",
        naive: "for (var k = 0; k < 512; k++) { sum += x[at / 512 * 512 + k] * w[k * 512 + at % 512]; }",
    },
];

fn main() -> Result<()> {
    if std::env::args().any(|argument| argument == WORKER) {
        return Ok(rtvm_tune::serve(std::io::stdin(), std::io::stdout())?);
    }
    let folder = tempfile::tempdir()?;
    let store = std::env::var_os("RTVM_BENCH_STORE").map_or(folder.path().join("tune.db"), Into::into);
    let store = Arc::new(Store::open_or_create(&store)?);
    let mut settings = Settings::new(vec![std::env::current_exe()?.into(), WORKER.into()]);
    settings.trials = Some(std::env::var("RTVM_BENCH_TRIALS").map_or(Ok(40), |trials| trials.parse())?);
    for case in CASES {
        let [x, w] =
            [(case.input, 0), (case.weights, 1)].map(|(shape, seed)| rtvm_ops::random(DType::F32, shape, seed));
        let text = format!("input %x: {}\nconst %w: {} = @0\n%y = {}\noutput y = %y", x.ty(), w.ty(), case.operator);
        let graph = Graph::parse_with_table(&text, std::slice::from_ref(&w))?;
        let expected = rtvm_ops::run_graph(&graph, std::slice::from_ref(&x))?.remove(0);
        let model =
            Model::new(graph, Default::default(), Options { target: "wgpu".into(), ..Options::default() }, vec![])?;
        if settings.trials != Some(0) {
            rtvm_tune::tune(&model, &store, &Shipped::default(), &settings, &AtomicBool::new(false), &mut |_| {})?;
        }
        let naive = time_naive(&case, &model.hardware().description, [&x, &w], &expected)?;
        println!("{} on {}\n  naive   {naive:>9.1?}", case.name, model.hardware().description);
        for (name, model) in [("untuned", &model), ("tuned", &model.with_schedules(vec![store.clone()]))] {
            let (executable, inputs) = (model.prepare(&Shapes::new())?, std::slice::from_ref(&x));
            let mut outputs = executable.new_outputs();
            let time = median(|| Ok(executable.run_into(inputs, &mut outputs).map(drop)?))?;
            require_close(&outputs[0], &expected)?;
            println!("  {name:7} {time:>9.1?}  {:.1}x", naive.div_duration_f64(time));
        }
    }
    Ok(())
}

/// After one untimed run, in which the driver may compile.
fn median(mut run: impl FnMut() -> Result<()>) -> Result<Duration> {
    run()?;
    let time = |_| {
        let start = Instant::now();
        run().map(|()| start.elapsed())
    };
    let mut times = (0..RUNS).map(time).collect::<Result<Vec<_>>>()?;
    times.sort_unstable();
    Ok(times[RUNS / 2])
}

fn require_close(found: &Tensor, expected: &Tensor) -> Result<()> {
    let error = rtvm_ops::relative_error(found, expected);
    if error < 1e-4 { Ok(()) } else { Err(format!("a result is off by {error:.1e}").into()) }
}

/// On the adapter that rtvm describes so, and as free of run-time checks as rtvm's shaders are.
fn time_naive(case: &Case, description: &str, operands: [&Tensor; 2], expected: &Tensor) -> Result<Duration> {
    let settings = wgpu::InstanceDescriptor::new_without_display_handle();
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor { flags: wgpu::InstanceFlags::empty(), ..settings });
    let is_same = |adapter: &wgpu::Adapter| {
        let info = adapter.get_info();
        description.starts_with(&format!("{} on {:?}", info.name, info.backend))
    };
    let adapter = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::all())).into_iter().find(is_same);
    let (device, queue) =
        pollster::block_on(adapter.ok_or("there is no adapter")?.request_device(&Default::default()))?;
    let text = format!(
        "@group(0) @binding(0) var<storage> x: array<f32>;
         @group(0) @binding(1) var<storage> w: array<f32>;
         @group(0) @binding(2) var<storage, read_write> y: array<f32>;
         @compute @workgroup_size({THREADS}) fn main(@builtin(global_invocation_id) id: vec3<u32>) {{
           let at = i32(id.x);
           var sum = 0.0;
           {}
           y[at] = sum;
         }}",
        case.naive
    );
    let source = wgpu::ShaderModuleDescriptor { label: None, source: wgpu::ShaderSource::Wgsl(text.into()) };
    // SAFETY: the loops are counted, and the indices lie within the case's shapes, which whole workgroups cover.
    #[allow(unsafe_code)]
    let module = unsafe { device.create_shader_module_trusted(source, wgpu::ShaderRuntimeChecks::unchecked()) };
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &module,
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    });
    let buffer = |contents: &[u8], usage| {
        device.create_buffer_init(&wgpu::util::BufferInitDescriptor { label: None, contents, usage })
    };
    let zeros = vec![0; expected.bytes().len()];
    let buffers = [operands[0].bytes(), operands[1].bytes(), &zeros]
        .map(|bytes| buffer(bytes, BufferUsages::STORAGE | BufferUsages::COPY_SRC));
    let entries =
        [0, 1, 2].map(|at| wgpu::BindGroupEntry { binding: at as u32, resource: buffers[at].as_entire_binding() });
    let layout = pipeline.get_bind_group_layout(0);
    let bindings =
        device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout: &layout, entries: &entries });
    let time = median(|| {
        let mut encoder = device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&pipeline);
        pass.set_bind_group(0, &bindings, &[]);
        pass.dispatch_workgroups((expected.len() / THREADS) as u32, 1, 1);
        drop(pass);
        queue.submit([encoder.finish()]);
        Ok(device.poll(wgpu::PollType::wait_indefinitely()).map(drop)?)
    })?;

    let readable = buffer(&zeros, BufferUsages::MAP_READ | BufferUsages::COPY_DST);
    let mut encoder = device.create_command_encoder(&Default::default());
    encoder.copy_buffer_to_buffer(&buffers[2], 0, &readable, 0, None);
    queue.submit([encoder.finish()]);
    readable.map_async(wgpu::MapMode::Read, .., drop);
    device.poll(wgpu::PollType::wait_indefinitely())?;
    require_close(
        &Tensor::from_bytes(DType::F32, expected.shape().to_vec(), &readable.get_mapped_range(..)?)?,
        expected,
    )?;
    Ok(time)
}
