//! Small ONNX models, built in place.

use prost::Message;
use rtvm_ir::{Graph, Tensor};
use tract_onnx::pb::attribute_proto::AttributeType;
use tract_onnx::pb::tensor_proto::DataType;
use tract_onnx::pb::tensor_shape_proto::{Dimension, dimension};
use tract_onnx::pb::*;

/// A model whose output is `y`.
pub struct Onnx(pub ModelProto);

impl Onnx {
    pub fn new(opset: i64) -> Self {
        Self(ModelProto {
            ir_version: 8,
            opset_import: vec![OperatorSetIdProto { domain: String::new(), version: opset }],
            graph: Some(GraphProto { output: vec![info("y", "")], ..Default::default() }),
            ..Default::default()
        })
    }

    pub fn graph(&mut self) -> &mut GraphProto {
        self.0.graph.as_mut().unwrap()
    }

    /// An `f32` input. `shape` is numbers and names between spaces; `_` is an extent with neither.
    pub fn input(mut self, name: &str, shape: &str) -> Self {
        self.graph().input.push(info(name, shape));
        self
    }

    pub fn weight(mut self, tensor: TensorProto) -> Self {
        self.graph().initializer.push(tensor);
        self
    }

    pub fn ints(self, name: &str, values: &[i64]) -> Self {
        let (dims, data_type) = (vec![values.len() as i64], DataType::Int64 as i32);
        self.weight(TensorProto { name: name.into(), dims, data_type, int64_data: values.into(), ..Default::default() })
    }

    /// `line` is `outputs = Operator inputs`. The node is named after its first output, in capitals.
    pub fn node(mut self, line: &str, attributes: &[AttributeProto]) -> Self {
        self.graph().node.push(node(line, attributes));
        self
    }

    pub fn bytes(&self) -> Vec<u8> {
        self.0.encode_to_vec()
    }

    #[track_caller]
    pub fn import(&self) -> Graph {
        rtvm_onnx::import_bytes(&self.bytes()).unwrap_or_else(|error| panic!("{error}")).graph
    }

    #[track_caller]
    pub fn error(&self) -> String {
        rtvm_onnx::import_bytes(&self.bytes()).unwrap_err().to_string()
    }

    /// The type of `y`, as text.
    #[track_caller]
    pub fn result_type(&self) -> String {
        let graph = self.import();
        graph.ty(graph.outputs[0].value).to_string()
    }

    /// The elements of `y` for the one input.
    #[track_caller]
    pub fn run(&self, shape: &[usize], x: &[f32]) -> Vec<f64> {
        rtvm_ops::run_graph(&self.import(), &[Tensor::from_vec(shape, x.to_vec())]).unwrap()[0].to_f64_vec()
    }
}

pub fn node(line: &str, attributes: &[AttributeProto]) -> NodeProto {
    let words = |text: &str| text.split_whitespace().map(str::to_owned).collect::<Vec<_>>();
    let (output, call) = line.split_once('=').unwrap();
    let (output, mut input) = (words(output), words(call));
    let operator = input.remove(0);
    let (domain, op_type) = operator.rsplit_once('.').unwrap_or(("", &operator));
    let (name, domain, op_type) = (output[0].to_uppercase(), domain.into(), op_type.into());
    NodeProto { name, domain, op_type, input, output, attribute: attributes.into(), ..Default::default() }
}

pub fn info(name: &str, shape: &str) -> ValueInfoProto {
    let extent = |word: &str| {
        let value = word.parse().map_or_else(|_| dimension::Value::DimParam(word.into()), dimension::Value::DimValue);
        Dimension { value: (word != "_").then_some(value), ..Default::default() }
    };
    let shape = Some(TensorShapeProto { dim: shape.split_whitespace().map(extent).collect() });
    let tensor = type_proto::Value::TensorType(type_proto::Tensor { elem_type: DataType::Float as i32, shape });
    let ty = TypeProto { value: Some(tensor), ..Default::default() };
    ValueInfoProto { name: name.into(), r#type: Some(ty), ..Default::default() }
}

pub fn floats(name: &str, dims: &[i64], values: &[f32]) -> TensorProto {
    let raw_data = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    TensorProto {
        name: name.into(),
        dims: dims.into(),
        data_type: DataType::Float as i32,
        raw_data,
        ..Default::default()
    }
}

pub fn attribute(name: &str, kind: AttributeType) -> AttributeProto {
    AttributeProto { name: name.into(), r#type: kind as i32, ..Default::default() }
}

pub fn int(name: &str, i: i64) -> AttributeProto {
    AttributeProto { i, ..attribute(name, AttributeType::Int) }
}

pub fn ints(name: &str, ints: &[i64]) -> AttributeProto {
    AttributeProto { ints: ints.into(), ..attribute(name, AttributeType::Ints) }
}

pub fn float(name: &str, f: f32) -> AttributeProto {
    AttributeProto { f, ..attribute(name, AttributeType::Float) }
}

/// A graph attribute, from the names of its inputs and outputs and the lines of its nodes.
pub fn subgraph(name: &str, inputs: &str, lines: &[&str], outputs: &str) -> AttributeProto {
    let ports = |names: &str| names.split_whitespace().map(|name| info(name, "")).collect();
    let node = lines.iter().map(|line| node(line, &[])).collect();
    let graph = GraphProto { input: ports(inputs), node, output: ports(outputs), ..Default::default() };
    AttributeProto { g: Some(graph), ..attribute(name, AttributeType::Graph) }
}

pub fn text(name: &str, text: &str) -> AttributeProto {
    AttributeProto { s: text.into(), ..attribute(name, AttributeType::String) }
}
