//! The docs' Rust programs, line for line, each with what its page takes for granted. `mod.rs` runs them.

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The library, with tunings cut short.
mod rtvm {
    pub use ::rtvm::*;

    pub enum TuneOptions {}

    impl TuneOptions {
        #[allow(clippy::new_ret_no_self, reason = "it stands in for the library's function of this name")]
        pub fn new(store: &str) -> ::rtvm::TuneOptions {
            ::rtvm::TuneOptions::new(store).trials(2)
        }
    }
}

fn main() -> Result<()> {
    use rtvm::TuneOptions;

    if std::env::args().nth(1).as_deref() == Some("tuning-worker") {
        return Ok(rtvm::serve_worker()?);
    }
    let options = TuneOptions::new("tune.db").worker(std::env::current_exe()?, &["tuning-worker"]);

    rtvm::Model::load("model.onnx", &rtvm::Options::new())?.tune(&options)?;
    tune_and_run()?;
    quantise()
}

fn tune_and_run() -> Result<()> {
    use rtvm::{Model, Options, Tensor, TuneOptions};

    let model = Model::load("resnet18.onnx", &Options::new())?;
    model.tune(&TuneOptions::new("tune.db"))?.save("resnet18.rtvm")?;

    let model = Model::load("resnet18.rtvm", &Options::new())?;
    let image = Tensor::new([1, 3, 224, 224], vec![0.5f32; 3 * 224 * 224])?;
    let outputs = model.run(&[("data", &image)])?;
    let logits: &[f32] = outputs[0].as_slice()?;

    assert!(logits.len() == 8 && logits.iter().all(|&logit| logit > 0.0), "{logits:?}");
    Ok(())
}

fn quantise() -> Result<()> {
    let image = |level: f32| rtvm::Tensor::new([1, 3, 224, 224], vec![level; 3 * 224 * 224]);
    let images = [image(0.75)?, image(0.5)?];

    let float = rtvm::Model::load("resnet50.onnx", &rtvm::Options::new())?;
    let samples: Vec<_> = images.iter().map(|image| [("data", image)]).collect();
    let quantised = float.quantise(&samples, &rtvm::QuantiseOptions::new().max_error(5e-2))?;
    quantised.model.save("resnet50.rtvm")?;
    Ok(())
}
