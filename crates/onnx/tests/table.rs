//! Keeps the table in docs/operators.md current. `UPDATE_DOCS=1` rewrites it.

use std::fs;

use itertools::Itertools;
use rtvm_onnx::{FAMILIES, OPSETS};

const MARKER: &str = "<!-- The rest of this page is generated from crates/onnx/src/operators. -->\n";

fn tables() -> String {
    let operators = || FAMILIES.iter().flat_map(|(_, operators)| *operators);
    assert!(operators().map(|operator| operator.name).all_unique());
    let families = FAMILIES.iter().map(|(family, operators)| {
        format!("| {family} | {} |\n", operators.iter().map(|operator| operator.name).join(", "))
    });
    let limited = operators().filter(|operator| !operator.limits.is_empty());
    format!(
        "\n## Supported operators\n\n{} operators, at opsets {} to {}.\n\n| family | operators |\n|---|---|\n{}\n\
         | operator | limits |\n|---|---|\n{}",
        operators().count(),
        OPSETS.start(),
        OPSETS.end(),
        families.format(""),
        limited.map(|operator| format!("| {} | {} |\n", operator.name, operator.limits)).format(""),
    )
}

#[test]
fn the_documented_operators_are_those_in_the_code() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/operators.md");
    let page = fs::read_to_string(path).unwrap();
    let (written, generated) = page.split_once(MARKER).unwrap();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return fs::write(path, format!("{written}{MARKER}{}", tables())).unwrap();
    }
    assert_eq!(generated, tables(), "run `UPDATE_DOCS=1 cargo test --workspace documented_operators`");
}
