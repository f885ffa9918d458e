//! From bytes to tract's protobuf types.
//!
//! prost decodes everything except the weights. Those are read from the file straight into the memory that they stay in,
//! so a model is never in memory twice.

use std::io::{BufRead, Read, Take};

use prost::Message;
use tract_onnx::pb::{GraphProto, OperatorSetIdProto, StringStringEntryProto, TensorProto};

use crate::Problem;
use crate::census::{Census, Part};
use crate::function::Function;
use crate::mistaken::other_format;

/// No protobuf message is larger.
pub(crate) const MOST_BYTES: u64 = 1 << 31;

const MODEL_GRAPH: u64 = 7;
const GRAPH_INITIALIZER: u64 = 5;
const TENSOR_RAW_DATA: u64 = 9;

type Result<T> = std::result::Result<T, Problem>;
type Source<'a> = Take<&'a mut dyn Read>;

/// The fields of ONNX's `ModelProto` that are read.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct ModelProto {
    #[prost(string, tag = "2")]
    pub producer_name: String,
    #[prost(string, tag = "3")]
    pub producer_version: String,
    #[prost(string, tag = "4")]
    pub domain: String,
    #[prost(int64, tag = "5")]
    pub model_version: i64,
    #[prost(string, tag = "6")]
    pub doc_string: String,
    #[prost(message, optional, tag = "7")]
    pub graph: Option<GraphProto>,
    #[prost(message, repeated, tag = "8")]
    pub opset_import: Vec<OperatorSetIdProto>,
    #[prost(message, repeated, tag = "14")]
    pub metadata_props: Vec<StringStringEntryProto>,
    #[prost(message, repeated, tag = "25")]
    pub functions: Vec<Function>,
}

/// The model that is the `len` bytes of `source`.
pub(crate) fn model(source: &mut dyn BufRead, len: u64) -> Result<ModelProto> {
    if let Some(description) = other_format(source.fill_buf()?) {
        return Err(Problem::NotOnnx(description));
    }
    if len > MOST_BYTES {
        return Err(Problem::Limit("its file is over 2 GiB, so its weights must be saved as external data".into()));
    }
    let (mut graph, census) = (None, Census::default());
    let model: ModelProto = message(Read::take(source, len), (&census, Part::Model), MODEL_GRAPH, &mut |source| {
        graph = Some(self::graph(source, &census).map_err(not_truncated)?);
        Ok(())
    })?;
    Ok(ModelProto { graph, ..model })
}

/// Inside a graph that is all there, a field that runs past its parent is damage.
fn not_truncated(problem: Problem) -> Problem {
    match problem {
        Problem::Truncated { .. } => Problem::Damaged("a field runs past the end of its message".into()),
        other => other,
    }
}

fn graph(source: Source, census: &Census) -> Result<GraphProto> {
    let mut initializer = Vec::new();
    let graph: GraphProto = message(source, (census, Part::Graph), GRAPH_INITIALIZER, &mut |source| {
        let mut raw_data = Vec::new();
        let tensor: TensorProto =
            message(source, (census, Part::Other), TENSOR_RAW_DATA, &mut |source| append(source, &mut raw_data))?;
        initializer.push(TensorProto { raw_data, ..tensor });
        Ok(())
    })?;
    Ok(GraphProto { initializer, ..graph })
}

/// Decodes a message, except that each occurrence of the field numbered `diverted` is handed to `divert`.
fn message<M: Message + Default>(
    mut source: Source,
    (census, part): (&Census, Part),
    diverted: u64,
    divert: &mut dyn FnMut(Source) -> Result<()>,
) -> Result<M> {
    let found = source.limit();
    let mut kept = Vec::new();
    while source.limit() > 0 {
        let field_start = kept.len();
        let key = varint(&mut source, found, &mut kept)?;
        let len = match key & 7 {
            0 => varint(&mut source, found, &mut kept).map(|_| 0)?,
            1 => 8,
            2 => varint(&mut source, found, &mut kept)?,
            5 => 4,
            _ => return Err(Problem::Damaged("a field has no known wire type".into())),
        };
        if len > source.limit() {
            return Err(Problem::Truncated { needed: (found - source.limit()).saturating_add(len), found });
        }
        let field = Read::take(&mut source as &mut dyn Read, len);
        if key == diverted << 3 | 2 {
            kept.truncate(field_start);
            divert(field)?;
        } else {
            append(field, &mut kept)?;
        }
    }
    census.add(part, &kept, 0)?;
    M::decode(kept.as_slice()).map_err(|error| Problem::Damaged(error.to_string()))
}

/// Reads a number, and copies its encoding to `kept`.
fn varint(source: &mut Source, found: u64, kept: &mut Vec<u8>) -> Result<u64> {
    let mut value = 0;
    for shift in (0..u64::BITS).step_by(7) {
        if source.limit() == 0 {
            return Err(Problem::Truncated { needed: found + 1, found });
        }
        let mut byte = [0];
        source.read_exact(&mut byte)?;
        kept.push(byte[0]);
        value |= u64::from(byte[0] & 0x7f) << shift;
        if byte[0] < 0x80 {
            return Ok(value);
        }
    }
    Err(Problem::Damaged("a number is longer than 64 bits".into()))
}

fn append(mut source: Source, bytes: &mut Vec<u8>) -> Result<()> {
    let start = bytes.len();
    // A failed allocation would abort the process.
    bytes.try_reserve(source.limit() as usize).map_err(std::io::Error::from)?;
    match start {
        // Fresh zeroed pages cost nothing until they are read into.
        0 => {
            drop(std::mem::take(bytes));
            *bytes = vec![0; source.limit() as usize];
        }
        _ => bytes.resize(start + source.limit() as usize, 0),
    }
    Ok(source.read_exact(&mut bytes[start..])?)
}
