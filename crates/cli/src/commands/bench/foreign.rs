//! The flags of trtexec and onnxruntime_perf_test, and what they mean here. `docs/other-tools.md` lists them.

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use rtvm_runtime::{Hardware, Shapes};

use super::Bench;
use crate::options::{Precision, parse_positive, parse_size, parse_time};
use crate::{WrongUsage, shapes, terminal};

/// onnxruntime_perf_test's count for `-m times`.
const DEFAULT_REPEATS: usize = 1000;

#[derive(clap::Args)]
#[command(next_help_heading = "As in trtexec")]
pub struct Trtexec {
    /// The module to run
    #[arg(long = "loadEngine", value_name = "FILE", conflicts_with = "models")]
    load_engine: Option<PathBuf>,
    /// Also write the compiled module here
    #[arg(long = "saveEngine", value_name = "FILE")]
    pub save_engine: Option<PathBuf>,
    /// Write the module and time nothing
    #[arg(long = "skipInference", alias = "buildOnly", requires = "save_engine")]
    pub skip_inference: bool,
    /// --precision fp16; likewise --bf16 and --int8
    #[arg(long, conflicts_with = "precision")]
    fp16: bool,
    #[arg(long, hide = true, conflicts_with = "precision")]
    best: bool,
    #[arg(long, hide = true, conflicts_with = "precision")]
    bf16: bool,
    #[arg(long, hide = true, conflicts_with = "precision")]
    int8: bool,
    /// --opt-shapes; likewise --minShapes and --maxShapes. Beside it, --shapes gives the shapes to run at
    #[arg(long = "optShapes", value_name = "SHAPES", value_parser = shapes::parse)]
    opt_shapes: Option<Shapes>,
    #[arg(long = "minShapes", hide = true, value_parser = shapes::parse, conflicts_with = "min_shapes")]
    least_shapes: Option<Shapes>,
    #[arg(long = "maxShapes", hide = true, value_parser = shapes::parse, conflicts_with = "max_shapes")]
    greatest_shapes: Option<Shapes>,
    /// --workspace, as workspace:1024
    #[arg(long = "memPoolSize", value_name = "POOL:SIZE", value_parser = parse_pools, conflicts_with = "workspace")]
    pool: Option<usize>,
    /// Milliseconds of runs before any is timed
    #[arg(long = "warmUp", value_name = "MS")]
    warm_up: Option<u32>,
    /// Also show the kernels by time
    #[arg(long = "dumpProfile")]
    pub dump_profile: bool,
    /// They ask for what rtvm does anyway, or for detail that it always gives.
    #[arg(long = "useCudaGraph", hide = true, action = clap::ArgAction::Count)]
    #[arg(aliases = ["useSpinWait", "noDataTransfers", "explicitBatch", "noTF32", "separateProfileRun", "verbose"])]
    _switches: u8,
    #[arg(long = "avgRuns", aliases = ["percentile", "profilingVerbosity"], hide = true)]
    _settings: Vec<String>,
}

#[derive(clap::Args, Default)]
#[command(next_help_heading = "As in onnxruntime_perf_test")]
pub struct PerfTest {
    /// The execution provider, which stands for its device
    #[arg(short = 'e', value_name = "PROVIDER", conflicts_with = "target", ignore_case = true)]
    provider: Option<Provider>,
    /// --threads; 0 is the default
    #[arg(short = 'x', value_name = "N", conflicts_with = "threads")]
    intra_op_threads: Option<usize>,
    /// Which of -r and -t counts
    #[arg(short = 'm', value_name = "MODE")]
    mode: Option<Mode>,
    /// --runs
    #[arg(short = 'r', value_name = "N", value_parser = parse_positive, conflicts_with = "runs")]
    repeats: Option<usize>,
    /// --duration
    #[arg(short = 't', value_name = "SECONDS", value_parser = parse_time, conflicts_with = "duration")]
    seconds: Option<Duration>,
    /// Generate inputs, with 1 for each open extent that nothing sets
    #[arg(short = 'I', conflicts_with = "inputs")]
    generate: bool,
    /// Set an open extent by its name, such as batch:8
    #[arg(short = 'f', value_name = "NAME:N", value_delimiter = ' ', value_parser = parse_extent)]
    #[arg(conflicts_with = "inputs")]
    extents: Vec<(String, usize)>,
    /// --opt-level; 99 is 3
    #[arg(short = 'o', value_name = "LEVEL", conflicts_with = "opt_level")]
    level: Option<u8>,
    #[arg(short = 's', short_aliases = ['v', 'A', 'M', 'P'], hide = true, action = clap::ArgAction::Count)]
    _flags: u8,
    #[arg(short = 'y', short_alias = 'S', hide = true)]
    _values: Vec<usize>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Provider {
    #[value(aliases = ["dnnl", "openvino", "xnnpack", "acl"])]
    Cpu,
    #[value(alias = "tensorrt")]
    Cuda,
    Webgpu,
}

#[derive(Clone, Copy, ValueEnum)]
enum Mode {
    Duration,
    Times,
}

impl Bench {
    /// Turns the other tools' flags into ours.
    pub(super) fn translate(&mut self) -> Result<(), WrongUsage> {
        self.translate_trtexec();
        self.translate_perf_test();
        if self.models.is_empty() && self.from.is_empty() {
            return Err(WrongUsage("name a model to time, or saved results with --from".into()));
        }
        Ok(())
    }

    fn translate_trtexec(&mut self) {
        let (flags, options) = (&mut self.trtexec, &mut self.compilations.common);
        self.models.extend(flags.load_engine.take());
        if let Some(onnx) = self.onnx.take_if(|_| self.models.is_empty()) {
            self.models.push(onnx);
            if options.target.is_none() && Hardware::resolve("cuda", None).is_ok() {
                terminal::notice("an ONNX file runs on the CPU, unlike in trtexec; --target cuda takes the GPU");
            }
        }
        // trtexec may use any of the precisions that are switched on, and the coarsest is its fastest.
        let asked =
            [(flags.int8, Precision::Int8), (flags.fp16 || flags.best, Precision::Fp16), (flags.bf16, Precision::Bf16)];
        self.compilations.precisions.extend(asked.into_iter().find_map(|(on, precision)| on.then_some(precision)));
        if let Some(chosen_for) = flags.opt_shapes.take() {
            self.load.shapes = options.shapes.replace(chosen_for).unwrap_or_default();
        }
        options.min_shapes = flags.least_shapes.take().or(options.min_shapes.take());
        options.max_shapes = flags.greatest_shapes.take().or(options.max_shapes.take());
        options.workspace = flags.pool.or(options.workspace);
        self.warmup_time = Duration::from_millis(flags.warm_up.unwrap_or(0).into());
    }

    fn translate_perf_test(&mut self) {
        let (flags, options) = (std::mem::take(&mut self.perf_test), &mut self.compilations.common);
        let target = flags.provider.map(|provider| match provider {
            Provider::Cpu => "cpu",
            Provider::Cuda => "cuda",
            Provider::Webgpu => "wgpu",
        });
        options.target = target.map(str::to_owned).or(options.target.take());
        options.opt_level = flags.level.map(|level| level.min(3)).or(options.opt_level);
        self.compilations.threads.extend(flags.intra_op_threads.filter(|&threads| threads > 0));
        let (runs, duration) = (flags.repeats.or(self.runs), flags.seconds.or(self.duration));
        (self.runs, self.duration) = match flags.mode {
            Some(Mode::Times) => (runs.or(Some(DEFAULT_REPEATS)), None),
            Some(Mode::Duration) => (None, duration),
            None => (runs, duration),
        };
        self.load.extents = (flags.generate || !flags.extents.is_empty()).then_some(flags.extents);
        // Its second argument is the file for the results.
        if let [_, second] = &self.models[..]
            && second.extension().is_some_and(|extension| extension == "txt" || extension == "csv")
        {
            self.outputs.csv = self.models.pop();
        }
    }
}

fn parse_pools(text: &str) -> Result<usize, &'static str> {
    let size =
        text.split(',').find_map(|pool| pool.trim().strip_prefix("workspace:")).ok_or("expected workspace:SIZE")?;
    // Its one-letter units are powers of 1024.
    parse_size(&if size.ends_with(['K', 'M', 'G', 'k', 'm', 'g']) { format!("{size}iB") } else { size.to_owned() })
}

fn parse_extent(text: &str) -> Result<(String, usize), &'static str> {
    let (name, extent) = text.rsplit_once(':').ok_or("expected NAME:N, such as batch:8")?;
    Ok((name.to_owned(), parse_positive(extent)?))
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        bench: Bench,
    }

    fn translated(arguments: &str) -> Bench {
        let mut bench = Line::try_parse_from(shlex::split(&format!("bench {arguments}")).unwrap()).unwrap().bench;
        bench.translate().unwrap();
        bench
    }

    #[test]
    fn sizes_are_in_mebibytes() {
        for flag in ["--workspace=2048", "--memPoolSize=workspace:2048", "--memPoolSize=tacticDRAM:1,workspace:2G"] {
            assert_eq!(translated(&format!("m {flag}")).compilations.common.workspace, Some(2 << 30), "{flag}");
        }
        assert_eq!(translated("m --memPoolSize=workspace:1.5MiB").compilations.common.workspace, Some(3 << 19));
    }

    #[test]
    fn the_mode_picks_the_count_or_the_time() {
        let effort = |flags: &str| Some(translated(flags)).map(|bench| (bench.runs, bench.duration)).unwrap();
        let two = Some(Duration::from_secs(2));
        assert_eq!(effort("-m times -r 7 -t 2 m"), (Some(7), None));
        assert_eq!(effort("-m duration -r 7 -t 2 m"), (None, two));
        assert_eq!(effort("-m times m"), (Some(DEFAULT_REPEATS), None));
        assert_eq!(effort("m --iterations=7 --duration=2"), (Some(7), two));
    }

    #[test]
    fn providers_and_precisions_become_ours() {
        let bench = translated(
            "-e tensorrt -x 0 -y 1 -o 99 -s -v -f 'a:1 b:2' -f c:3 m --fp16 --int8 --useCudaGraph --verbose",
        );
        let options = bench.compilations.each().remove(0);
        assert_eq!((options.target.as_deref(), options.threads, options.opt_level), (Some("cuda"), None, Some(3)));
        assert!(matches!(bench.compilations.precisions[..], [Precision::Int8]));
        assert_eq!(bench.load.extents.unwrap(), [("a".into(), 1), ("b".into(), 2), ("c".into(), 3)]);
    }
}
