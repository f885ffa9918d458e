//! The options that several subcommands share.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use rtvm_passes::Ranges;
use rtvm_runtime::Shapes;
use serde::{Deserialize, Serialize};

use crate::{shapes, stores, terminal};

#[derive(Clone, Copy, ValueEnum, Serialize, Deserialize)]
pub enum Precision {
    Fp32,
    Tf32,
    Fp16,
    Bf16,
    Int8,
}

/// Those of any command that compiles a model. A module's own values stand for the ones that are not given.
#[derive(Args, Clone, Serialize, Deserialize)]
#[command(next_help_heading = "Compiling")]
pub struct CompileOptions {
    /// cpu, cuda or wgpu[:N]. To compile without the hardware: x86_64:avx2, x86_64:avx512[-vnni],
    /// aarch64[:neon|:dotprod|:i8mm], riscv64[:vlen=N], spacemit-k1, cuda:sm_NN or wgpu:FAMILY [default: cpu]
    #[arg(long, value_parser = parse_target)]
    pub target: Option<String>,
    /// What convolutions and matrix products round their operands to [default: fp32, or a quantised model's int8]
    #[arg(long)]
    precision: Option<Precision>,
    /// Sample inputs, or a folder of images, on which int8's ranges and the layers that must stay in fp32 are found
    #[arg(long, value_name = "DATA.npz")]
    pub calibrate: Option<PathBuf>,
    /// How --calibrate chooses the range of an int8 activation [default: percentile]
    #[arg(long, value_name = "METHOD", requires = "calibrate", value_parser = ranges_parser())]
    pub ranges: Option<Ranges>,
    /// The error allowed, relative to an output's largest value [default: 1e-4; tf32 and fp16: 1e-2; bf16: 5e-2; int8: 1e-1 in comparisons, any in calibration]
    #[arg(long, value_name = "E", value_parser = parse_error)]
    pub max_error: Option<f64>,
    /// The input shapes to choose schedules for, such as data:1x3x224x224,mask:1x128 [default: an open batch is 1]
    #[arg(long, visible_alias = "opt-shapes", value_parser = shapes::parse)]
    pub shapes: Option<Shapes>,
    /// The least extents that inputs may have, in the same form
    #[arg(long, value_name = "SHAPES", value_parser = shapes::parse)]
    pub min_shapes: Option<Shapes>,
    /// The greatest extents that inputs may have
    #[arg(long, value_name = "SHAPES", value_parser = shapes::parse)]
    pub max_shapes: Option<Shapes>,
    /// CPU threads [default: the cores that the process may use]
    #[arg(long, value_name = "N", value_parser = parse_positive)]
    pub threads: Option<usize>,
    /// From 0, which optimises nothing, to 3 [default: 3]
    #[arg(long, value_name = "LEVEL", value_parser = clap::value_parser!(u8).range(0..=3))]
    pub opt_level: Option<u8>,
    /// Leave a pass out, to find a fault or to see what it gains
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = PossibleValuesParser::new(rtvm_passes::pass_names()))]
    disable_pass: Vec<String>,
    /// Ignore the tuning records that ship with rtvm; also RTVM_NO_RECORDS=1
    #[arg(long)]
    pub no_records: bool,
    /// The most scratch memory for a kernel, such as 1GiB; a bare number is MiB
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    pub workspace: Option<usize>,
    /// The hardware of a runner, to compile for in place of this machine's.
    #[arg(skip)]
    pub elsewhere: Option<rtvm_runtime::Hardware>,
}

impl CompileOptions {
    pub fn for_library(&self, store: Option<&Path>) -> rtvm::Options {
        use rtvm::Options;

        let precision = self.precision.map(|precision| match precision {
            Precision::Fp32 => rtvm::Precision::Fp32,
            Precision::Tf32 => rtvm::Precision::Tf32,
            Precision::Fp16 => rtvm::Precision::Fp16,
            Precision::Bf16 => rtvm::Precision::Bf16,
            Precision::Int8 => rtvm::Precision::Int8,
        });
        let mut options = if self.no_records { Options::new().no_records() } else { Options::new() };
        options = self.target.iter().fold(options, Options::target);
        options = precision.into_iter().fold(options, Options::precision);
        options = self.threads.into_iter().fold(options, Options::threads);
        options = self.opt_level.into_iter().fold(options, Options::opt_level);
        options = self.disable_pass.iter().fold(options, Options::disable_pass);
        options = self.workspace.into_iter().fold(options, Options::workspace);
        options = store.into_iter().fold(options, Options::apply_best);
        options = self.elsewhere.iter().cloned().fold(options, rtvm::internal::aim_at);
        let named = |shapes: &Option<Shapes>| shapes.clone().into_iter().flatten();
        options = named(&self.min_shapes).fold(options, |options, (name, shape)| options.min_shape(name, shape));
        options = named(&self.max_shapes).fold(options, |options, (name, shape)| options.max_shape(name, shape));
        named(&self.shapes).fold(options, |options, (name, shape)| options.shape(name, shape))
    }

    /// The same at one point of a sweep.
    pub fn at(&self, precision: Option<Precision>, threads: Option<usize>) -> Self {
        Self { precision, threads, ..self.clone() }
    }

    /// Whether no other precision is asked for.
    pub fn allows_int8(&self) -> bool {
        matches!(self.precision, None | Some(Precision::Int8))
    }

    /// The largest error allowed in an output, relative to its largest value.
    pub fn tolerance(&self, precision: rtvm_ir::Precision) -> f64 {
        self.max_error.unwrap_or(match precision {
            rtvm_ir::Precision::Fp32 => 1e-4,
            rtvm_ir::Precision::Tf32 | rtvm_ir::Precision::Fp16 => 1e-2,
            rtvm_ir::Precision::Bf16 => 5e-2,
            // Engines may round an activation to neighbouring codes, and each later layer spreads that step.
            rtvm_ir::Precision::Int8 => 1e-1,
        })
    }

    /// For the commands that compare no outputs, where `--max-error` alone would promise what nothing checks.
    pub fn require_samples_for_max_error(&self) -> Result<(), crate::WrongUsage> {
        if self.max_error.is_some() && self.calibrate.is_none() {
            return Err(crate::WrongUsage("--max-error needs sample inputs; give them with --calibrate".into()));
        }
        Ok(())
    }
}

/// For the commands that plan a model and are not about running it.
#[derive(Args)]
pub struct SampleOptions {
    /// Typical inputs to choose schedules for; needed where their values decide shapes [default: seeded values]
    #[arg(long, value_name = "IN.npz", conflicts_with = "shapes")]
    pub inputs: Option<PathBuf>,
}

#[derive(Args, Clone, Serialize, Deserialize)]
#[command(next_help_heading = "Tuning records")]
pub struct RecordOptions {
    /// Take each task's best schedule from the tuning store
    #[arg(long)]
    pub apply_best: bool,
    /// The tuning store [default: tune.db]
    #[arg(long, value_name = "STORE")]
    pub log: Option<PathBuf>,
}

impl RecordOptions {
    /// The store to take schedules from.
    pub fn store(&self) -> Option<&Path> {
        if self.log.is_some() && !self.apply_best {
            terminal::notice("--log has no effect without --apply-best");
        }
        self.apply_best.then(|| self.log())
    }

    pub fn log(&self) -> &Path {
        self.log.as_deref().unwrap_or(Path::new(stores::DEFAULT))
    }
}

pub fn parse_positive(text: &str) -> Result<usize, &'static str> {
    text.trim().parse().ok().filter(|&number| number > 0).ok_or("expected a whole number from 1 up")
}

/// A bare number is seconds.
pub fn parse_time(text: &str) -> Result<Duration, &'static str> {
    const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    // To humantime, 5M is five months.
    let time = seconds.or_else(|| humantime::parse_duration(&text.to_lowercase()).ok());
    time.filter(|time| !time.is_zero() && *time <= LONGEST).ok_or("expected a time such as 90s, 5m or 1h30m")
}

/// A name that means nothing is wrong usage. A device that is missing is a failure of the work, found later.
fn parse_target(name: &str) -> Result<String, rtvm_runtime::Error> {
    match rtvm_runtime::Hardware::resolve(name, None) {
        Err(unknown @ rtvm_runtime::Error::Target { .. }) => Err(unknown),
        _ => Ok(name.to_owned()),
    }
}

fn ranges_parser() -> impl TypedValueParser<Value = Ranges> {
    PossibleValuesParser::new(Ranges::NAMES).try_map(|name| name.parse::<Ranges>())
}

fn parse_error(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|error| (0.0..f64::INFINITY).contains(error)).ok_or("expected a number such as 1e-3")
}

/// A bare number is mebibytes, as in trtexec.
pub fn parse_size(text: &str) -> Result<usize, &'static str> {
    let text = if text.ends_with(|c: char| c.is_ascii_digit()) { format!("{text}MiB") } else { text.to_owned() };
    parse_size::parse_size(text).ok().and_then(|bytes| bytes.try_into().ok()).ok_or("expected a size such as 512MiB")
}

#[test]
fn a_time_may_be_typed_in_capitals() {
    for text in ["300", "300S", "5m", "5M", "5 Min"] {
        assert_eq!(parse_time(text), Ok(Duration::from_secs(300)), "{text}");
    }
}
