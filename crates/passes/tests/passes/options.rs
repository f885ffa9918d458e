//! Which passes run, and under what names.

use itertools::Itertools;
use rtvm_passes::{Options, Result, lower, pass_names, simplify_with};

use crate::support::{CPU, Kernels, graph, without};

/// In the order in which they first run.
fn passes_run(options: &Options) -> Result<Vec<String>> {
    let mut seen = Vec::new();
    let observer = &mut |pass: &str, _: &dyn std::fmt::Display| seen.push(pass.to_owned());
    let simplified = simplify_with(graph("input %x: f32[1]"), options, observer)?;
    lower(simplified, &Kernels { chains: true, ..CPU }, options, observer)?;
    Ok(seen.into_iter().unique().collect())
}

#[test]
fn each_level_runs_the_passes_that_the_manual_lists() {
    let row = |line: &'static str| {
        let (name, level) = line.split('|').skip(1).map(str::trim).next_tuple()?;
        Some((name.trim_matches('`'), level.parse::<u8>().ok()?))
    };
    let listed = include_str!("../../../../docs/graph-ir.md").lines().filter_map(row).collect_vec();
    assert_eq!(listed.iter().map(|&(name, _)| name).collect_vec(), pass_names(), "docs/graph-ir.md against `Pass`");
    for opt_level in 0..=3 {
        let expected = listed.iter().filter(|&&(_, level)| level <= opt_level).map(|&(name, _)| name).collect_vec();
        assert_eq!(passes_run(&Options { opt_level, ..Options::default() }).unwrap(), expected, "level {opt_level}");
    }
}

#[test]
fn every_released_name_disables_its_pass_and_no_other() {
    let released = "dead-code widening algebra batch-norm broadcasts integer-regions constant-folding idioms attention \
                    conv-transpose hoisting scale-folding common-subexpressions merge-products requantisation \
                    decompose views partition fusion prologue-fusion in-place precision layout chains";
    for name in released.split(' ') {
        let others = pass_names().iter().copied().filter(|&other| other != name).collect_vec();
        assert_eq!(passes_run(&without(name)).unwrap(), others);
    }
}

#[test]
fn an_unknown_pass_or_level_is_refused() {
    let unknown = passes_run(&without("fuse")).unwrap_err().to_string();
    assert!(unknown.starts_with("there is no pass 'fuse'; the passes are dead-code, "), "{unknown}");
    assert!(passes_run(&Options { opt_level: 4, ..Options::default() }).unwrap_err().to_string().contains("0 to 3"));
}
