//! What engines that share no code with rtvm's importer or its reference make of the ONNX file.

use std::panic::{self, AssertUnwindSafe};
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use rtvm_ir::{Precision, Tensor};
use rtvm_runtime::{Device, Model};

use crate::commands::bench::job::{Entrant, Job, PeerOptions, Work};
use crate::inputs::Inputs;

const ORT: Entrant = Entrant::Peer("ort");

#[derive(Clone, Copy, PartialEq, Eq, Hash, clap::ValueEnum)]
pub enum Engine {
    /// tract, which is built in
    Tract,
    /// ONNX Runtime, under Python
    Ort,
}

pub struct Question<'a> {
    pub onnx: &'a Path,
    pub python: &'a Path,
    pub model: &'a Model,
    pub inputs: &'a Inputs,
    /// The reference's outputs, for their shapes.
    pub expected: &'a [Tensor],
}

impl Engine {
    pub fn title(self) -> &'static str {
        match self {
            Self::Tract => "tract",
            Self::Ort => ORT.title(),
        }
    }

    /// Its outputs, computed on the CPU in the model's own types.
    pub fn answer(self, question: &Question) -> Result<Vec<Tensor>> {
        let outputs = match self {
            Self::Tract => tract(question)?,
            Self::Ort => peer(ORT, question)?,
        };
        ensure!(outputs.len() == question.expected.len(), "it gave {} outputs", outputs.len());
        Ok(outputs)
    }
}

fn tract(Question { onnx, inputs, .. }: &Question) -> Result<Vec<Tensor>> {
    // A panic in tract is no bug of ours, which the usual hook would call it.
    let hook = panic::take_hook();
    panic::set_hook(Box::new(|_| {}));
    let outputs = panic::catch_unwind(AssertUnwindSafe(|| rtvm_onnx::run_with_tract(onnx, &inputs.named())));
    panic::set_hook(hook);
    outputs.map_err(|_| anyhow!("it panicked"))?.map_err(anyhow::Error::msg)
}

fn peer(peer: Entrant, &Question { onnx, python, model, inputs, expected }: &Question) -> Result<Vec<Tensor>> {
    let options = PeerOptions::under(python);
    let work =
        Work { onnx, model, device: Device::Cpu, precision: Precision::Fp32, inputs, outputs: expected, streams: 1 };
    Job::new(&options, &work)?.serve(peer).map(|(_, _, outputs)| outputs)
}
