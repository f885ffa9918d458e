use rtvm_ir::{DType, Layout, Precision, Task, View};

use crate::{assert_fails, graph};

const LAYER: &str = "input %x: f32[1,4,8,8]
    input %w: f32[6,4,3,3]
    const %half: f32[] = [0.5]
    %a = abs(%x)
    %b = conv(%a, %w) {groups=1, strides=[2,2], dilations=[1,1], pads=[[1,1],[1,1]]}
    %c = mul(%b, %half)
    %d = relu(%c)
    output d = %d";

fn layer() -> Task {
    let mut task = Task::plain(graph(LAYER));
    task.inputs[1].constant = true;
    task.output.layout = Layout::Blocked(8);
    task
}

#[test]
fn a_task_describes_itself() {
    let task = layer();
    assert_eq!(task.label(), "abs+ conv 3x3/2 4->6 4x4 +mul+relu");
    assert_eq!(task.flops(), 256 + 96 * 2 * 36 + 2 * 96);
    assert_eq!(task.bytes(), 4 * (256 + 216 + 8 * 16));
}

/// Tuning records are stored under the key, so a change to it orphans them.
#[test]
fn the_key_is_stable() {
    assert_eq!(
        layer().key(),
        "fp32 (f32 plain, f32 const) -> f32 blocked8: input %0: f32[1,4,8,8]; input %1: f32[6,4,3,3]; \
         const %2: f32[] = [0.5]; %3: f32[1,4,8,8] = abs(%0); \
         %4: f32[1,6,4,4] = conv(%3, %1) {dilations=[1,1], groups=1, pads=[[1,1],[1,1]], strides=[2,2]}; \
         %5: f32[1,6,4,4] = mul(%4, %2); %6: f32[1,6,4,4] = relu(%5)"
    );
    assert_eq!(Task { graph: graph(&LAYER.replace("%x", "%image")), ..layer() }.key(), layer().key());
    assert_ne!(Task { precision: Precision::Tf32, ..layer() }.key(), layer().key());
}

#[test]
fn a_task_is_verified_as_it_is_read() {
    let text = serde_json::to_string(&layer()).unwrap();
    assert_eq!(serde_json::from_str::<Task>(&text).unwrap(), layer());
    let error = serde_json::from_str::<Task>(&text.replace("\"blocked\":8", "\"blocked\":0")).unwrap_err();
    assert!(error.to_string().contains("cannot be stored"), "{error}");
}

#[test]
fn the_verifier_finds_each_fault() {
    let changed = |from, to| Task::plain(graph(&LAYER.replace(from, to))).verify();
    assert_fails(changed("[1,4,8,8]", "[N,4,8,8]"), "static");
    assert_fails(changed("relu(%c)", "matmul(%c, %c)"), "a chain passes on one value");
    assert_fails(changed("f32[] = [0.5]", "f32[4] = [1, 2, 3, 4]"), "larger constants");
    assert_fails(changed("f32[] = [0.5]", "f32[1,1,1,1,1] = [1]"), "keep its anchor's shape");
    assert_fails(changed("= %d", "= %c"), "last node's result");
    let leaking = "input %x: f32[2,2]\n%a = abs(%x)\n%b = matmul(%a, %a)\noutput b = %b";
    assert_fails(Task::plain(graph(leaking)).verify(), "only its anchor's first operand");
    let mut task = layer();
    task.output.storage = DType::I8;
    assert_fails(task.verify(), "cannot be stored");
}

#[test]
fn a_view_is_in_the_key_and_may_not_write_an_element_twice() {
    let with_output = |strides: &[usize]| {
        let mut task = layer();
        task.output.view = View::new(5, strides);
        task
    };
    let task = with_output(&[0, 0, 80, 16]);
    assert!(task.key().contains("-> f32 blocked8 @5[0,0,80,16]:"), "{}", task.key());
    assert_eq!((task.output.buffer_len(&[1, 6, 4, 4]), task.bytes()), (5 + 3 * 80 + 3 * 16 + 8, layer().bytes()));
    assert_eq!(serde_json::from_str::<Task>(&serde_json::to_string(&task).unwrap()).unwrap(), task);
    // The padding lanes count.
    assert!(with_output(&[0, 0, 80, 6]).verify().unwrap_err().to_string().contains("writes an element twice"));
    assert!(with_output(&[80, 16]).verify().is_err() && with_output(&[0, 0, usize::MAX, 16]).verify().is_err());
}
