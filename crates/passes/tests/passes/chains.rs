use rtvm_passes::Options;

use crate::support::{CPU, Kernels, graph, lower, lowered, steps, without};

const CHAINING: Kernels = Kernels { chains: true, ..CPU };
const POINT: &str = "{groups=1, strides=[1], dilations=[1], pads=[[0,0]]}";

/// Expands, filters each channel, and projects. `more` may read the values between.
fn block(len: usize, more: &str) -> rtvm_ir::Graph {
    graph(&format!(
        "input %x: f32[1,4,{len}]\nweights %w1: f32[16,4,1]\nweights %w2: f32[16,1,3]\nweights %w3: f32[4,16,1]
        %a = conv(%x, %w1) {POINT}\n%b = relu(%a)\n%c = conv(%b, %w2) {{groups=16, SAME}}
        %d = conv(%c, %w3) {POINT}\n%y = add(%d, %x)\noutput y = %y\n{more}"
    ))
}

fn kernels(graph: &rtvm_ir::Graph, options: &Options) -> Vec<String> {
    steps(&lowered(graph, &CHAINING, options)).into_iter().filter(|step| step != "copy").collect()
}

#[test]
fn large_neighbours_become_one_task() {
    assert_eq!(kernels(&block(2048, ""), &Options::default()), ["conv+relu+conv+conv+add"]);
    let program = lower(&block(2048, ""), &CHAINING, &Options::default()).unwrap();
    let chain = program.tasks.iter().find(|task| task.is_chain()).unwrap();
    assert_eq!(chain.label(), "conv 1 4->16 2048 +relu > conv 3 16->16 g16 2048 > conv 1 16->4 2048 +add");
}

#[test]
fn small_neighbours_stay_apart() {
    let apart = ["conv+relu", "conv", "conv+add"];
    assert_eq!(kernels(&block(64, ""), &Options::default()), apart);
    assert_eq!(kernels(&block(2048, ""), &without("chains")), apart);
}

#[test]
fn a_value_that_is_read_elsewhere_ends_a_chain() {
    assert_eq!(kernels(&block(2048, "output c = %c"), &Options::default()), ["conv+relu+conv", "conv+add"]);
}
