//! Internal to rtvm: the ONNX front end.
//!
//! It decodes a model into tract's protobuf types and spells each node in the graph IR's few operators. What it does not
//! implement, it refuses by name.

mod attributes;
mod axes;
mod body;
mod builder;
mod census;
mod checks;
mod decode;
mod error;
mod extents;
mod external;
mod function;
mod graph;
mod header;
mod inputs;
mod mistaken;
mod operators;
mod opinion;
mod order;
mod scope;
mod shaping;
mod site;
mod tensor;
mod term;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::ops::RangeInclusive;
use std::path::Path;

use rtvm_ir::{Graph, Tensor};

pub use error::{Error, Problem, Unsupported};
pub use mistaken::failed_download;
pub use operators::{FAMILIES, Operator};
pub use opinion::run_with_tract;

/// The versions of the standard operator set that are read.
pub const OPSETS: RangeInclusive<i64> = 7..=29;

#[derive(Clone, Debug)]
pub struct Model {
    pub graph: Graph,
    /// The model's `metadata_props`, and under `rtvm.header` its names, descriptions and declared shapes.
    pub metadata: BTreeMap<String, String>,
    pub opset: i64,
    /// The exporter's name and version.
    pub producer: String,
    /// The number of nodes in the ONNX graph.
    pub node_count: usize,
}

/// Imports a model's file, and any external data in its folder.
pub fn import(path: &Path) -> Result<Model, Error> {
    read_file(path).map_err(|problem| Error { file: Some(path.to_owned()), problem })
}

/// Imports a model that has no external data.
pub fn import_bytes(mut bytes: &[u8]) -> Result<Model, Error> {
    let len = bytes.len() as u64;
    read(&mut bytes, len, None).map_err(|problem| Error { file: None, problem })
}

/// The name, which may be empty, and the data of a `TensorProto`, as in the `.pb` files of ONNX's test data.
pub fn import_tensor(bytes: &[u8]) -> Result<(String, Tensor), Problem> {
    let proto = <tract_onnx::pb::TensorProto as prost::Message>::decode(bytes);
    let proto = proto.map_err(|error| Problem::Invalid(error.to_string()))?;
    let name = proto.name.clone();
    Ok((name, tensor::load(proto, &external::Files::beside(None)).map_err(|refusal| Problem::Invalid(refusal.0))?))
}

fn read_file(path: &Path) -> Result<Model, Problem> {
    let mut file = File::open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_file() {
        return read(&mut BufReader::new(file), metadata.len(), Some(path));
    }
    // A pipe has no length to ask for.
    let mut bytes = Vec::new();
    file.by_ref().take(decode::MOST_BYTES + 1).read_to_end(&mut bytes)?;
    read(&mut bytes.as_slice(), bytes.len() as u64, None)
}

fn read(source: &mut dyn BufRead, len: u64, file: Option<&Path>) -> Result<Model, Problem> {
    let mut proto = decode::model(source, len)?;
    let missing = |part| Problem::Damaged(format!("it has no {part}, so it may be cut short"));
    let graph = proto.graph.take().ok_or_else(|| missing("graph"))?;
    if proto.opset_import.is_empty() {
        return Err(missing("opset"));
    }
    // A model with no standard opset can have only operators that are refused by name.
    let standard = proto.opset_import.iter().find(|opset| operators::is_standard_domain(&opset.domain));
    let opset = match standard {
        Some(standard) => standard.version,
        None if graph.node.iter().any(|node| operators::is_standard_domain(&node.domain)) => {
            return Err(missing("opset"));
        }
        None => *OPSETS.end(),
    };
    if !OPSETS.contains(&opset) {
        return Err(Problem::Opset(opset));
    }
    let header = ("rtvm.header".to_owned(), header::of(&proto, &graph));
    Ok(Model {
        node_count: graph.node.len(),
        graph: graph::import(graph, function::by_name(proto.functions)?, opset, file)?,
        metadata: proto.metadata_props.into_iter().map(|entry| (entry.key, entry.value)).chain([header]).collect(),
        opset,
        producer: format!("{} {}", proto.producer_name, proto.producer_version).trim().to_owned(),
    })
}
