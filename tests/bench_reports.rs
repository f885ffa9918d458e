//! The files that `rtvm bench` writes, with the page and the chart seen in a real browser.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::formats;
use crate::support::{Sandbox, python};

const HOSTILE: &str = "=cmd|' <script>alert(1)</script><img src=x onerror=\"a\">[l](u)&amp;\u{1b}\u{ffff}";
const HOSTILE_AS_TEXT: &str = r#"<script>alert(1)</script><img src=x onerror="a">[l](u)&amp;\u001b\uffff"#;
const SPEEDUPS: [f64; 3] = [2.0, 0.5, 4.0];

/// A real result with a tuning curve in `real.json`, and in `many.json` thirty variants of it with trying names.
fn saved_results() -> Sandbox {
    let here = Sandbox::new();
    here.ok("tune small.onnx --trials 10 --threads 1");
    here.ok("bench small.onnx --apply-best --threads 1 --untuned --runs 6 --first-runs 0 --json real.json");
    let mut file = here.read_json("real.json");
    let variant = |index: usize| {
        let mut result = file["results"][0].clone();
        result["model"] = json!(format!("{}{}.onnx", "a_very_long_name_".repeat(index / 3), index / 3));
        result["batch"] = json!(1 << (3 * (index % 3)));
        let speedup = SPEEDUPS[index % 3];
        result["engines"][1]["rtvm_speedup"] =
            json!({"median": speedup, "interval": [0.9 * speedup, 1.1 * speedup], "rounds": 6, "verdict": "faster"});
        let absent = json!({"name": HOSTILE, "title": HOSTILE, "missing": HOSTILE, "install": HOSTILE});
        result["engines"].as_array_mut().unwrap().push(absent);
        if index == 29 {
            for place in ["/hardware", "/session/command", "/layers/rows/0/label", "/layers/rows/0/nodes/0"] {
                *result.pointer_mut(place).unwrap() = json!(HOSTILE);
            }
            (result["model"], result["shapes"]) = (json!(HOSTILE), json!({HOSTILE: [1]}));
        }
        result
    };
    file["results"] = (0..30).map(variant).collect();
    fs::write(here.path("many.json"), file.to_string()).unwrap();
    here
}

#[test]
fn saved_results_become_every_kind_of_report() {
    let here = saved_results();
    let reports = ["html", "svg", "md", "csv", "json"].map(|kind| format!("--report all.{kind}")).join(" ");
    here.ok(&format!("bench --from many.json real.json {reports}")).shows(&["Summary", "4.00x"]);
    let (merged, real) = (here.read_json("all.json"), here.read_json("real.json"));
    assert_eq!((merged["results"].as_array().unwrap().len(), &merged["results"][30]), (31, &real["results"][0]));
    check_csv(&here, &real["results"][0]);
    check_markdown(&here);

    if Command::new("chromium").arg("--version").output().is_err() {
        return rtvm_cpu_rig::skip("the page and the chart need chromium; run scripts/setup-system");
    }
    let seen =
        python().arg("tests/browser.py").args(["all.html", "all.svg"].map(|file| here.path(file))).output().unwrap();
    assert!(seen.status.success(), "{}", String::from_utf8_lossy(&seen.stderr));
    let views: Vec<Value> = serde_json::from_slice(&seen.stdout).unwrap();
    assert_eq!(views.len(), 7);
    views.iter().for_each(check_view);
}

fn check_csv(here: &Sandbox, real: &Value) {
    let mut reader = csv::Reader::from_path(here.path("all.csv")).unwrap();
    let rows: Vec<std::collections::HashMap<String, String>> = reader.deserialize().map(Result::unwrap).collect();
    assert_eq!(rows.len(), 30 * 3 + 2);
    assert!(rows.iter().flat_map(|row| row.values()).all(|cell| !cell.starts_with(['=', '+', '-', '@'])));
    assert!(rows[87]["model"].starts_with("'=cmd|") && rows[87]["model"].ends_with(HOSTILE_AS_TEXT));
    assert_eq!([&rows[1]["rtvm_speedup"], &rows[1]["speedup_low"], &rows[2]["median_ms"]], ["2", "1.8", ""]);
    assert_eq!(rows[90]["p99_9_ms"].parse::<f64>().unwrap(), real["engines"][0]["latency_ms"]["p99_9"]);
}

fn check_markdown(here: &Sandbox) {
    let text = fs::read_to_string(here.path("all.md")).unwrap();
    let unescaped = text.replace(r"\\", "").replace(r"\|", "").replace(r"\<", "").replace(r"\[", "");
    assert!(text.contains(r"\<script\>") && !unescaped.contains(['<', '[', '\u{1b}']));
    for table in unescaped.split("\n\n").filter(|block| block.starts_with('|')) {
        let cells = |line: &str| line.matches('|').count();
        assert!(table.lines().all(|line| cells(line) == cells(table.lines().next().unwrap())), "{table}");
    }
}

fn check_view(view: &Value) {
    let at = format!("{} at {} px, {}", view["file"], view["width"], view["scheme"]);
    let has = |list: &str, name: &str| view[list].as_array().unwrap().contains(&json!(name));
    assert!(!["script", "img", "parsererror"].iter().any(|name| has("elements", name)), "{at}: {}", view["elements"]);
    assert!(!has("attributes", "onerror"), "{at}");
    assert_eq!(view["requests"], 1, "{at}: it loads nothing but itself");
    for fault in ["complaints", "outside", "collisions"] {
        assert_eq!(view[fault], json!([]), "{at}: {fault}");
    }
    assert_eq!(view["scrolls_sideways"], false, "{at}");
    assert!(view["smallest_text"].as_f64().unwrap() >= 11.0, "{at}");
    let red: u8 = view["background"].as_str().unwrap()["rgb(".len()..].split(',').next().unwrap().parse().unwrap();
    assert_eq!(red < 128, view["scheme"] == "dark", "{at}");

    // On a logarithmic axis, 0.5 mirrors 2, and 4 is twice as long.
    let bars: Vec<[f64; 2]> = serde_json::from_value(view["speedup_bars"].clone()).unwrap();
    let ([one, two], [half, also_one], [_, four]) = (bars[0], bars[1], bars[2]);
    assert!(bars.len() == 31 && two - one > 30.0, "{at}: {bars:?}");
    for gap in [one - also_one, (two - one) - (one - half), (four - two) - (two - one)] {
        assert!(gap.abs() < 1.0, "{at}: {bars:?}");
    }
    let text = view["text"].as_str().unwrap();
    if view["file"] == "all.svg" {
        return assert!(
            text.contains(r#"script><img src=x onerror="a">[l](u)&amp;\u001b\uffff"#) && text.contains("missing"),
            "{at}"
        );
    }
    assert!(text.contains(HOSTILE_AS_TEXT) && text.contains("rtvm bench small.onnx --apply-best"), "{at}");
    // Two engines in each result, and in two plots for each of ten models.
    assert_eq!(
        [&view["drawn"][".area"], &view["drawn"][".sweep .line"], &view["drawn"][".tuning .line"]],
        [62, 40, 31],
        "{at}"
    );
    assert!([".layers .bar", ".roofline .dot"].iter().all(|mark| view["drawn"][mark].as_u64() > Some(31)), "{at}");
}

#[test]
fn files_that_are_no_results_are_refused_by_name() {
    let here = Sandbox::new();
    fs::write(here.path("newer.json"), r#"{"version": 2}"#).unwrap();
    fs::write(here.path("none.json"), r#"{"version": 1, "rtvm": "0.1.0", "results": []}"#).unwrap();
    let mut damaged: Value = serde_json::from_slice(&fs::read(formats::folder(1).join("bench.json")).unwrap()).unwrap();
    damaged["results"][0]["engines"][0]["latency_ms"]["min"] = json!("n/a");
    fs::write(here.path("damaged.json"), damaged.to_string()).unwrap();
    for flag in ["--from", "small.onnx --baseline"] {
        for (file, why) in [
            ("newer.json", "version 2"),
            ("none.json", "no results"),
            ("damaged.json", "n/a"),
            ("lone.npy", "--json"),
            ("absent", "cannot read"),
        ] {
            assert_eq!(here.fails(&format!("bench {flag} {file}")).says(&[file, why]).stdout, "");
        }
    }
    assert_eq!(here.fails("bench small.onnx --report absent/page.html").says(&["no folder absent"]).stdout, "");
    for arguments in ["", "small.onnx --report page.pdf", "small.onnx --from none.json", "small.onnx --json small.onnx"]
    {
        here.exits(2, &format!("bench {arguments}"));
    }
}
