//! Programs that tests borrow from the system.

use std::io::{Seek, Write};
use std::process::Command;

/// Says aloud that a test lacks what it needs. In CI the test fails instead.
#[track_caller]
pub fn skip(reason: &str) {
    assert!(std::env::var_os("CI").is_none(), "{reason}");
    // The test harness captures only the printing macros.
    std::io::stderr().write_all(format!("skipped: {reason}\n").as_bytes()).unwrap();
}

/// Calls [`skip`] if it is not.
pub fn is_installed(program: &str) -> bool {
    let is_there = Command::new(program).arg("--help").output().is_ok();
    if !is_there {
        skip(&format!("{program} is not installed; run scripts/setup-system"));
    }
    is_there
}

/// What `llvm-TOOL` prints for the input, which it must accept without a warning.
pub fn llvm(tool: &str, arguments: &[&str], input: &str) -> Option<String> {
    let program = Some(format!("llvm-{tool}-22")).filter(|program| is_installed(program))?;
    let mut file = tempfile::tempfile().unwrap();
    writeln!(file, "{input}").and_then(|()| file.rewind()).unwrap();
    let output = Command::new(&program).args(arguments).stdin(file).output().unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{program}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Some(String::from_utf8(output.stdout).unwrap())
}

/// The bytes that LLVM's assembler makes of each instruction.
pub fn assemble(triple: &str, features: &str, text: &str) -> Option<Vec<Vec<u8>>> {
    let listing = llvm("mc", &["-show-encoding", "-triple", triple, "-mattr", features], text)?;
    let lists = listing.lines().filter_map(|line| line.split_once("encoding: [")?.1.strip_suffix(']'));
    let byte = |text: &str| u8::from_str_radix(text.trim_start_matches("0x"), 16).expect("no byte awaits a linker");
    Some(lists.map(|list| list.split(',').map(byte).collect()).collect())
}
