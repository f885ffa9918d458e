//! `rtvm inspect --svg`.

use itertools::Itertools;
use serde_json::Value;

use crate::support::{Sandbox, python};

/// Parses the picture as XML. Gives the kinds of its elements and each card's class, place and texts.
const READER: &str = r#"
import json, sys, xml.etree.ElementTree as tree
root = tree.parse(sys.argv[1]).getroot()
def card(title, box, *rest):
    texts = [element.text for element in rest if element.text]
    return {"class": box.get("class"), "x": int(box.get("x")), "y": int(box.get("y")), "whole": title.text, "texts": texts}
print(json.dumps({
    "kinds": sorted({element.tag.split("}")[1] for element in root.iter()}),
    "cards": [card(*group) for group in root.findall("{*}g/{*}g")],
    "text": " ".join(root.itertext()),
}))
"#;

fn draw(here: &Sandbox, arguments: &str) -> Value {
    here.ok(&format!("inspect {arguments} --svg graph.svg"));
    let read = python().args(["-c", READER]).arg(here.path("graph.svg")).output().unwrap();
    assert!(read.status.success(), "{}", String::from_utf8_lossy(&read.stderr));
    serde_json::from_slice(&read.stdout).unwrap()
}

/// The cards that name a node, the left side's first.
fn cards<'a>(picture: &'a Value, node: &str) -> Vec<&'a Value> {
    picture["cards"].as_array().unwrap().iter().filter(|card| card["whole"].as_str().unwrap().contains(node)).collect()
}

#[test]
fn a_kernel_stands_level_with_its_nodes_and_shows_its_layout() {
    let picture = draw(&Sandbox::new(), "small.onnx --target x86_64:avx2");
    let [conv, bias, kernel] = cards(&picture, "body_node")[..] else { panic!("{picture}") };
    let [add, same_kernel] = cards(&picture, "joined_node")[..] else { panic!("{picture}") };
    assert_eq!((kernel, &kernel["class"]), (same_kernel, &"cpu".into()));
    let heights = [conv, bias, add, kernel].map(|card| card["y"].as_u64().unwrap());
    assert!(heights[..3].is_sorted() && (heights[0]..heights[2]).contains(&heights[3]), "{heights:?}");
    let texts = kernel["texts"].as_array().unwrap().iter().join(" ");
    assert!(texts.contains("blocked") && texts.contains("fp32") && texts.contains("f32[1,16,16,16]"), "{texts}");
}

#[test]
fn partitions_fallbacks_and_precisions_are_shown() {
    let picture = draw(&Sandbox::new(), "mixed.onnx --target cuda:sm_90 --precision fp16");
    for heading in ["partition 1: cuda", "partition 2: cpu", "partition 3: cuda"] {
        assert!(picture["text"].as_str().unwrap().contains(heading), "{heading}");
    }
    assert_eq!(cards(&picture, "square_node")[1]["class"], "host");
    let conv = cards(&picture, "first_node").into_iter().find(|card| card["class"] == "cuda").unwrap();
    assert!(conv["texts"].as_array().unwrap().contains(&"fp16".into()), "{conv}");
}

#[test]
fn names_stay_text() {
    let here = Sandbox::new();
    let picture = draw(&here, "markup.onnx");
    assert_eq!(picture["kinds"], serde_json::json!(["g", "path", "rect", "style", "svg", "text", "title"]));
    let name = "</title></text><script>alert(\"&amp;\")</script>]]>\\u0000\\uffff\\u202e";
    assert_eq!(cards(&picture, name).len(), 4, "a node and an output on each side: {picture}");
    here.exits(2, "inspect small.onnx --svg small.onnx").says(&["an ONNX file"]);
    here.fails("inspect open.onnx --svg graph.svg").says(&["--shapes"]);
}
