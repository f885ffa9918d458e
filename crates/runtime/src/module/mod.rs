//! The `.rtvm` file. `docs/module-format.md` describes it.

mod container;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use rtvm_ir::{DType, Graph, SharedBytes, Tensor};
use rtvm_kernels::Schedule;
use serde::{Deserialize, Serialize};

use self::container::damaged;
use crate::flow::Survey;
use crate::hardware::usable_cores;
use crate::memory::MappedFile;
use crate::team::Team;
use crate::{Error, Hardware, Metadata, Options, Plan, Result, Shapes, Source, write_atomically};

/// More threads than this do not hash a file faster.
const HASHING_THREADS: usize = 8;

/// A module's contents, checked. [`Model::from_module`](crate::Model::from_module) makes it runnable.
pub struct Module {
    /// Simplified, and the same for every target.
    pub graph: Graph,
    pub metadata: Metadata,
    /// As they were when the module was compiled.
    pub options: Options,
    pub(crate) decisions: Decisions,
    pub(crate) mapping: Option<Arc<MappedFile>>,
}

/// The schedules of one plan, and what they were chosen for.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Decisions {
    /// A target name that can be planned for on any machine.
    pub target: String,
    pub hardware: String,
    pub threads: usize,
    pub shapes: Shapes,
    /// By task key.
    pub tasks: BTreeMap<String, Decision>,
    /// The run that the plan describes, for a model with cuts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub survey: Option<Survey>,
    /// Where they were read from, for notices.
    #[serde(skip)]
    pub file: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Decision {
    pub template: String,
    pub version: u32,
    pub schedule: Schedule,
    pub source: Source,
}

impl Decisions {
    /// With no plan, there is nothing decided but the hardware.
    pub fn of(plan: Option<&Plan>, survey: Option<Survey>, hardware: &Hardware) -> Self {
        let kernels = plan.iter().flat_map(|plan| &plan.kernels).filter(|kernel| kernel.device == hardware.device());
        let tasks = kernels.map(|kernel| {
            let (schedule, source) = (kernel.schedule.clone(), kernel.source.clone());
            (
                kernel.key.clone(),
                Decision { template: kernel.template.to_owned(), version: kernel.version, schedule, source },
            )
        });
        Self {
            target: hardware.portable_name(),
            hardware: hardware.key.clone(),
            threads: hardware.threads,
            shapes: plan.map(Plan::shapes).unwrap_or_default(),
            tasks: tasks.collect(),
            survey,
            file: None,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    /// For people; nothing depends on it.
    written_by: String,
    metadata: Metadata,
    options: Options,
    decisions: Decisions,
    /// The graph's text refers to these by number.
    weights: Vec<Weight>,
}

#[derive(Serialize, Deserialize)]
struct Weight {
    dtype: DType,
    shape: Vec<usize>,
    offset: usize,
}

impl Module {
    /// Whether a file that starts with these bytes, eight or more, is meant to be a module.
    pub fn is_module(start: &[u8]) -> bool {
        start.starts_with(container::SIGNATURE)
    }

    /// Maps the file, which must not be written to in place while a model made from it lives.
    pub fn open(path: &Path) -> Result<Self> {
        let blame = |problem| Error::File { path: path.to_owned(), problem };
        let mut module = Self::map(File::open(path)).map_err(blame)?;
        module.decisions.file = Some(path.display().to_string());
        Ok(module)
    }

    /// As [`Module::open`], for a file that has no name.
    pub fn from_file(file: File) -> Result<Self> {
        Self::map(Ok(file)).map_err(Error::Invalid)
    }

    fn map(file: std::io::Result<File>) -> Result<Self, String> {
        let mapping = file.and_then(|file| MappedFile::new(&file));
        let mapping = Arc::new(mapping.map_err(|error| format!("cannot read it: {error}"))?);
        Self::read(mapping.clone(), Some(mapping))
    }

    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self> {
        Self::read(Arc::new(bytes), None).map_err(Error::Invalid)
    }

    fn read(memory: SharedBytes, mapping: Option<Arc<MappedFile>>) -> Result<Self, String> {
        let bytes = (*memory).as_ref();
        let sections = container::read(bytes, mapping.as_deref(), &hashing_team())?;
        let manifest = serde_json::from_slice(&bytes[sections.manifest]);
        let Manifest { metadata, options, decisions, weights, .. } =
            manifest.map_err(|error| damaged(&format!("its manifest is wrong ({error})")))?;
        // A weight may be copied, so a small file must not list the same bytes many times.
        let mut end = 0;
        let window = |Weight { dtype, shape, offset }| {
            if offset < end {
                return Err(rtvm_ir::Error::Invalid(format!("the weight at byte {offset} overlaps the one before")));
            }
            let tensor = Tensor::from_shared(dtype, shape, memory.clone(), sections.weights.saturating_add(offset))?;
            end = offset + tensor.bytes().len();
            Ok(tensor)
        };
        let text = str::from_utf8(&bytes[sections.graph.clone()]).map_err(|_| damaged("its graph is not UTF-8"))?;
        let weights: rtvm_ir::Result<Vec<_>> = weights.into_iter().map(window).collect();
        let graph = weights.and_then(|weights| Graph::parse_with_table(text, &weights));
        let graph = graph.map_err(|error| damaged(&format!("its graph is wrong ({error})")))?;
        Ok(Self { graph, metadata, options, decisions, mapping })
    }

    pub(crate) fn save(self, path: &Path) -> Result<()> {
        let Self { graph, metadata, options, decisions, .. } = self;
        let (text, tensors) = graph.to_text_with_table();
        let weights = tensors.iter().scan(0, |end, tensor| {
            let offset = std::mem::replace(end, *end + container::padded(tensor.bytes().len()));
            Some(Weight { dtype: tensor.dtype(), shape: tensor.shape().to_vec(), offset })
        });
        let written_by = format!("rtvm {}", env!("CARGO_PKG_VERSION"));
        let manifest = Manifest { written_by, metadata, options, decisions, weights: weights.collect() };
        let bytes: Vec<_> = tensors.iter().map(Tensor::bytes).collect();
        let write =
            |file: &mut File| container::write(file, &serde_json::to_vec(&manifest)?, &text, &bytes, &hashing_team());
        write_atomically(path, write)
            .map_err(|error| Error::File { path: path.to_owned(), problem: format!("cannot write it: {error}") })
    }
}

fn hashing_team() -> Team {
    Team::new(usable_cores().min(HASHING_THREADS))
}
