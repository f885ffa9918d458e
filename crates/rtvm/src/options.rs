//! How a model is compiled.

use rtvm_runtime::Shapes;

/// What convolutions and matrix products round their operands to. Sums are always fp32, and a model's inputs and
/// outputs keep their types.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// No rounding.
    Fp32,
    /// Ten bits of mantissa, on GPUs with tensor cores for it.
    Tf32,
    /// IEEE half precision. On a CPU, weights are stored in half the bytes.
    Fp16,
    /// The range of fp32 with seven bits of mantissa. On a CPU, weights are stored in half the bytes.
    Bf16,
    /// Eight-bit integers with exact sums, which a quantised model has by itself. A float model needs sample inputs:
    /// load it in fp32, and call [`Model::quantise`](crate::Model::quantise).
    Int8,
}

/// Choices for [`Model::load`](crate::Model::load).
///
/// What is not set has its default for an ONNX file, and for a module the value that it was compiled with.
///
/// ```
/// let options = rtvm::Options::new().target("cuda").precision(rtvm::Precision::Fp16).shape("data", [8, 3, 224, 224]);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    target: Option<String>,
    threads: Option<usize>,
    precision: Option<Precision>,
    shapes: Shapes,
    min_shapes: Shapes,
    max_shapes: Shapes,
    opt_level: Option<u8>,
    disabled_passes: Vec<String>,
    workspace: Option<usize>,
    pub(crate) elsewhere: Option<rtvm_runtime::Hardware>,
    #[cfg(feature = "tune")]
    pub(crate) tuned: Option<crate::records::Tuned>,
    #[cfg(feature = "tune")]
    pub(crate) no_records: bool,
}

impl Options {
    /// Options with nothing set.
    pub fn new() -> Self {
        Self::default()
    }

    /// `cpu` (the default), `cuda` or `wgpu`; or, to compile without the hardware, a name such as `cuda:sm_90`.
    pub fn target(mut self, name: impl Into<String>) -> Self {
        self.target = Some(name.into());
        self
    }

    /// The CPU threads that share a run. By default, as many as the process may use cores.
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// By default [`Precision::Fp32`].
    pub fn precision(mut self, precision: Precision) -> Self {
        self.precision = Some(precision);
        self
    }

    /// The shape of an input to choose schedules for. Other shapes that the model allows still run.
    pub fn shape(mut self, input: impl Into<String>, shape: impl Into<Vec<usize>>) -> Self {
        self.shapes.insert(input.into(), shape.into());
        self
    }

    /// The least extents that an input may have. A run on a smaller one is an error.
    pub fn min_shape(mut self, input: impl Into<String>, shape: impl Into<Vec<usize>>) -> Self {
        self.min_shapes.insert(input.into(), shape.into());
        self
    }

    /// The greatest extents that an input may have. A run on a larger one is an error.
    pub fn max_shape(mut self, input: impl Into<String>, shape: impl Into<Vec<usize>>) -> Self {
        self.max_shapes.insert(input.into(), shape.into());
        self
    }

    /// From 0, which optimises nothing, to the default of 3.
    pub fn opt_level(mut self, level: u8) -> Self {
        self.opt_level = Some(level);
        self
    }

    /// Leaves a pass out, to find a fault or to see what the pass gains.
    pub fn disable_pass(mut self, name: impl Into<String>) -> Self {
        self.disabled_passes.push(name.into());
        self
    }

    /// The most scratch memory that a kernel may use, in bytes.
    pub fn workspace(mut self, bytes: usize) -> Self {
        self.workspace = Some(bytes);
        self
    }

    /// Takes each task's best schedule from this tuning store, which must exist, in place of a module's own.
    #[cfg(feature = "tune")]
    pub fn apply_best(mut self, store: impl Into<std::path::PathBuf>) -> Self {
        self.tuned = Some(crate::records::Tuned::Store(store.into()));
        self
    }

    /// Ignores the records that ship with rtvm, as `RTVM_NO_RECORDS=1` does.
    #[cfg(feature = "tune")]
    pub fn no_records(mut self) -> Self {
        self.no_records = true;
        self
    }

    /// `base`, changed by all that is set here.
    pub(crate) fn over(&self, mut base: rtvm_runtime::Options) -> rtvm_runtime::Options {
        let precision = self.precision.map(|precision| match precision {
            Precision::Fp32 => rtvm_ir::Precision::Fp32,
            Precision::Tf32 => rtvm_ir::Precision::Tf32,
            Precision::Fp16 => rtvm_ir::Precision::Fp16,
            Precision::Bf16 => rtvm_ir::Precision::Bf16,
            Precision::Int8 => rtvm_ir::Precision::Int8,
        });
        if let Some(precision) = precision.filter(|&precision| precision != base.passes.precision) {
            base.passes.precision = precision;
            // A calibration holds for its own precision alone.
            base.passes.keep_fp32.clear();
        }
        if !self.shapes.is_empty() {
            base.shapes = self.shapes.clone();
        }
        base.min_shapes.extend(self.min_shapes.clone());
        base.max_shapes.extend(self.max_shapes.clone());
        base.target = self.target.clone().unwrap_or(base.target);
        if let Some(hardware) = &self.elsewhere {
            base.aim_at(hardware.clone());
        }
        base.threads = self.threads.or(base.threads);
        base.workspace = self.workspace.or(base.workspace);
        base.passes.opt_level = self.opt_level.unwrap_or(base.passes.opt_level);
        base.passes.disabled.extend(self.disabled_passes.iter().cloned());
        base
    }
}
