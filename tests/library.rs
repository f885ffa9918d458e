//! The Rust library, through its public interface alone.

use rtvm::{DType, Model, Options, Tensor, TuneOptions};

use crate::support::{RTVM, Sandbox, example, only_array};

#[test]
fn load_tune_save_run() -> rtvm::Result<()> {
    let here = Sandbox::new();
    let model = Model::load(here.path("small.onnx"), &Options::new().shape("data", [2, 3, 16, 16]))?;
    let [input] = &model.inputs()[..] else { panic!("{model:?}") };
    assert_eq!(
        (&*input.name, input.dtype, &*input.shape),
        ("data", DType::F32, &[None, Some(3), Some(16), Some(16)][..])
    );
    assert_eq!(model.outputs()[0].name, "logits");

    let tuning = TuneOptions::new(here.path("library.db")).trials(3).worker(RTVM, &["worker"]);
    model.tune(&tuning)?.save(here.path("small.rtvm"))?;
    here.ok("inspect small.rtvm").shows(&["library.db"]);

    let model = Model::load(here.path("small.rtvm"), &Options::new())?;
    let [data, expected] = ["small_inputs.npz", "small_expected.npz"].map(|file| only_array(&here.path(file)).1);
    let data = Tensor::new(data.shape(), data.as_slice::<f32>().to_vec())?;
    let run = || model.run(&[("data", &data)]).unwrap().remove(0);
    let [first, second] =
        std::thread::scope(|scope| [scope.spawn(run), scope.spawn(run)].map(|run| run.join().unwrap()));
    assert_eq!(first.bytes(), second.bytes());
    let actual = rtvm_ir::Tensor::from_vec(first.shape(), first.as_slice::<f32>()?.to_vec());
    assert!(rtvm_ops::relative_error(&actual, &expected) < 1e-5);

    assert!(model.run(&[("image", &data)]).unwrap_err().to_string().contains("'image'"));
    assert_eq!(model.with_samples(&[("image", &data)]).unwrap_err().kind(), rtvm::ErrorKind::Input);
    assert_eq!(model.notices(), [""; 0]);
    Ok(())
}

#[test]
fn the_examples_tune_and_run() {
    let here = Sandbox::new();
    let run = |name: &str, arguments: &[&str]| {
        let output = here.program(example(name)).args(arguments).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    run("tune", &["small.onnx", "small.rtvm", "2"]);
    here.ok("inspect small.rtvm").shows(&["tune.db"]);
    assert!(run("run", &["small.rtvm"]).starts_with("logits [1, 10], at most "));
    assert_eq!(run("run", &["mirror.onnx"]), "y [1, 3, 2, 4], at most 0.5\n");
}
