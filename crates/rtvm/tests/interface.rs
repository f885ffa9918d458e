//! A program that uses all of the public interface, each item at its exact type. If it stops compiling, so do other
//! people's programs. Add to it, and change nothing in it before the next incompatible version.

#![allow(dead_code, reason = "compiling is the check")]

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::path::Path;
use std::time::Instant;

use rtvm::{DType, Element, Error, ErrorKind, Model, Options, Port, Precision, Profile, Tensor};
use rtvm::{QuantiseOptions, Quantised, Ranges, Result};

type Inputs<'a> = &'a [(&'a str, &'a Tensor)];

fn shared<T: Send + Sync + Unpin + 'static>() {}
fn value<T: Clone + Debug + Send + Sync + Unpin + 'static>() {}
fn choice<T: Copy + Debug + Eq + Hash + Send + Sync + Unpin + 'static>(_: &[T]) {}
fn element<T: Element>() {}

fn errors(error: Error) -> (ErrorKind, Box<dyn std::error::Error + Send + Sync>) {
    let _: fn(Result<u8>) -> std::result::Result<u8, Error> = |result| result;
    let _: fn(Result<u8, i8>) -> std::result::Result<u8, i8> = |result| result;
    choice(&[ErrorKind::Input, ErrorKind::Format, ErrorKind::Unsupported, ErrorKind::Other]);
    (Error::kind(&error), error.into())
}

fn tensors<T: Element, Shape: Into<Vec<usize>>>() -> impl Display {
    let _: fn(Shape, Vec<T>) -> Result<Tensor> = Tensor::new::<T>;
    let _: fn(DType, Shape, &[u8]) -> Result<Tensor> = Tensor::from_bytes;
    let _: fn(&Tensor) -> DType = Tensor::dtype;
    let _: fn(&Tensor) -> &[usize] = Tensor::shape;
    let _: fn(&Tensor) -> Result<&[T]> = Tensor::as_slice::<T>;
    let _: fn(&Tensor) -> &[u8] = Tensor::bytes;
    value::<Tensor>();
    let _ = (element::<f32>, element::<f64>, element::<bool>);
    let _ = (element::<i8>, element::<i16>, element::<i32>, element::<i64>);
    let _ = (element::<u8>, element::<u16>, element::<u32>, element::<u64>);
    choice(&[DType::F16, DType::BF16, DType::F32, DType::F64, DType::Bool]);
    choice(&[DType::I8, DType::I16, DType::I32, DType::I64, DType::U8, DType::U16, DType::U32, DType::U64]);
    DType::F32
}

fn options<Name: Into<String>, Shape: Into<Vec<usize>>>() {
    let _: [fn() -> Options; 2] = [Options::new, Options::default];
    let _: [fn(Options, Name) -> Options; 2] = [Options::target, Options::disable_pass];
    let _: [fn(Options, usize) -> Options; 2] = [Options::threads, Options::workspace];
    let _: [fn(Options, Name, Shape) -> Options; 3] = [Options::shape, Options::min_shape, Options::max_shape];
    let _: fn(Options, Precision) -> Options = Options::precision;
    let _: fn(Options, u8) -> Options = Options::opt_level;
    value::<Options>();
    choice(&[Precision::Fp32, Precision::Tf32, Precision::Fp16, Precision::Bf16, Precision::Int8]);
}

fn models<File: AsRef<Path>>(port: Port) -> (impl Eq, String, DType, Vec<Option<usize>>) {
    let _: fn(File, &Options) -> Result<Model> = Model::load;
    let _: fn(&[u8], &Options) -> Result<Model> = Model::from_bytes;
    let _: fn(&Model, Inputs) -> Result<Model> = Model::with_samples;
    let _: fn(&Model, File) -> Result<()> = Model::save;
    let _: fn(&Model, Inputs) -> Result<Vec<Tensor>> = Model::run;
    let _: [fn(&Model) -> Vec<Port>; 2] = [Model::inputs, Model::outputs];
    let _: for<'a> fn(&'a Model, &str) -> Option<&'a str> = Model::metadata;
    let _: fn(&Model) -> Vec<String> = Model::notices;
    shared::<Model>();
    value::<Port>();
    (port.clone(), port.name, port.dtype, port.shape)
}

fn profiles<File: AsRef<Path>>() {
    let _: [fn() -> Profile; 2] = [Profile::new, Profile::default];
    let _: fn(&Model, Inputs, &Profile) -> Result<Vec<Tensor>> = Model::run_profiled;
    let _: fn(&Profile, &'static str, Instant) = Profile::mark;
    let _: fn(&Profile, File) -> Result<()> = Profile::save;
    shared::<Profile>();
}

fn quantising<'a, Sample: AsRef<[(&'a str, &'a Tensor)]>>(result: Quantised) -> (Model, f64, Vec<String>) {
    let _: fn(&Model, &[Sample], &QuantiseOptions) -> Result<Quantised> = Model::quantise;
    let _: [fn() -> QuantiseOptions; 2] = [QuantiseOptions::new, QuantiseOptions::default];
    let _: fn(QuantiseOptions, Ranges) -> QuantiseOptions = QuantiseOptions::ranges;
    let _: fn(QuantiseOptions, f64) -> QuantiseOptions = QuantiseOptions::max_error;
    value::<QuantiseOptions>();
    shared::<Quantised>();
    let _: &dyn Debug = &result;
    choice(&[Ranges::MinMax, Ranges::Percentile, Ranges::LeastError]);
    (result.model, result.error, result.kept_in_fp32)
}

#[cfg(feature = "tune")]
fn tuning<Store: Into<std::path::PathBuf>, Program: Into<std::ffi::OsString>, Name: Into<String>>() {
    use std::time::Duration;

    use rtvm::TuneOptions;

    let _: fn(Options, Store) -> Options = Options::apply_best;
    let _: fn(Options) -> Options = Options::no_records;
    let _: fn(Store) -> TuneOptions = TuneOptions::new;
    let _: [fn(TuneOptions, Duration) -> TuneOptions; 2] = [TuneOptions::budget, TuneOptions::runner_timeout];
    let _: [fn(TuneOptions, Name) -> TuneOptions; 2] = [TuneOptions::runner, TuneOptions::runner_target];
    let _: fn(TuneOptions, usize) -> TuneOptions = TuneOptions::trials;
    let _: fn(TuneOptions, Program, &[&str]) -> TuneOptions = TuneOptions::worker;
    let _: fn(&Model, &TuneOptions) -> Result<Model> = Model::tune;
    let _: fn() -> Result<()> = rtvm::serve_worker;
    value::<TuneOptions>();
}

#[test]
fn every_public_item_is_used_above() {
    let program = include_str!("interface.rs");
    let is_used = |path: &str| {
        let ends_there = |rest: &str| !rest.starts_with(|c: char| c.is_alphanumeric() || c == '_');
        program.split(path).skip(1).any(ends_there)
    };
    let name = |text: &str| text.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap().to_owned();
    let mut items = Vec::new();
    for file in Path::new(env!("CARGO_MANIFEST_DIR")).join("src").read_dir().unwrap().map(|file| file.unwrap().path()) {
        if ["internal.rs", "no_records.rs", "records.rs", "source.rs", "trace.rs"]
            .iter()
            .any(|private| file.ends_with(private))
        {
            continue;
        }
        // rustfmt starts a type's block in the first column, and indents its members once.
        let (mut owner, mut is_enum) = (String::new(), false);
        for line in std::fs::read_to_string(file).unwrap().lines() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["impl", block, ..] => (owner, is_enum) = (name(block), false),
                ["pub", kind @ ("struct" | "enum" | "trait" | "type" | "fn" | "const"), item, ..] => {
                    (owner, is_enum) = (name(item), kind == "enum");
                    items.push(owner.clone());
                }
                ["}"] => is_enum = false,
                ["", "", "", "", "pub", "fn" | "const", member, ..] => items.push(format!("{owner}::{}", name(member))),
                ["", "", "", "", "pub", field, ..] if field.ends_with(':') => items.push(format!(".{}", name(field))),
                ["", "", "", "", variant] if is_enum && variant.ends_with(',') => {
                    items.push(format!("{owner}::{}", name(variant)));
                }
                _ => {}
            }
        }
    }
    assert!(["Model::run", "Precision::Fp16", ".dtype"].iter().all(|known| items.contains(&known.to_string())));
    items.retain(|item| !is_used(item));
    assert!(items.is_empty(), "use these in {}: {items:?}", file!());
}
