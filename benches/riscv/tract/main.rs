//! `tract-peer MODEL RUNS` runs an image model so many times on one 3x224x224 input.

use tract_onnx::prelude::*;

const SHAPE: [usize; 4] = [1, 3, 224, 224];

fn main() -> TractResult<()> {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, model, runs] = &arguments[..] else { return Err(TractError::msg("usage: tract-peer MODEL RUNS")) };
    let model = tract_onnx::onnx().with_ignore_output_shapes(true).model_for_path(model)?;
    let model = model.with_input_fact(0, f32::fact(SHAPE).into())?.into_optimized()?;
    for node in model.nodes().iter().filter(|node| node.op().name().contains("MatMul")) {
        println!("{}: {}", node.name, node.op().info()?.join("; "));
    }
    let model = model.into_runnable()?;
    let pixels: Vec<f32> = (0..SHAPE.iter().product()).map(|at: usize| (at % 251) as f32 / 251.0).collect();
    let input: TValue = Tensor::from_shape(&SHAPE, &pixels)?.into();
    let mut state = model.spawn()?;
    for _ in 0..runs.parse::<usize>()? {
        state.run(tvec!(input.clone()))?;
    }
    Ok(())
}
