//! The rig notices what it is there to notice, on every machine.

use std::process::Command;

use rtvm_cpu_rig::{Job, Machine, machines};
use rtvm_kir::{Builder, Memory, Scalar, Type};

const CASE: &str = "RTVM_RIG_CASE";

/// Copies one vector to the output, from `shift` elements past the start of the input or of scratch memory.
fn copy(machine: &Machine, shift: i64, from_scratch: bool) -> Vec<u8> {
    let (lanes, mut b) = (machine.cpu.lanes, Builder::new("copy", 1, 1));
    let [input, output] =
        [0, 1].map(|argument| b.buffer("x", Scalar::F32, lanes, Memory::Global { argument, writable: argument == 1 }));
    let source =
        if from_scratch { b.buffer("scratch", Scalar::F32, lanes, Memory::Local { offset: 0 }) } else { input };
    let value = b.load(Type::f32(lanes), source.at(shift));
    b.store(output.at(0), value);
    let arguments = vec![vec![7; 4 * lanes], vec![0; 4 * lanes]];
    let job = Job { name: "the copy".into(), stages: vec![b.finish().into()], arguments, extents: vec![] };
    machine.run(&[job]).remove(0).remove(1)
}

#[test]
fn buffers_keep_their_contents_and_scratch_starts_poisoned() {
    for machine in machines() {
        assert_eq!(copy(&machine, 0, false), vec![7; 4 * machine.cpu.lanes]);
        assert_eq!(copy(&machine, 0, true), vec![rtvm_cpu_rig::POISON; 4 * machine.cpu.lanes]);
    }
}

/// A fault ends the process, so each case runs in one of its own.
#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "a program under qemu cannot start itself")]
fn a_read_one_element_outside_is_a_fault() {
    let cases = [(-1, false, "Lower"), (1, false, "Upper"), (1, true, "Upper")];
    // The first is this processor, and the last is emulated if any is.
    let machines = machines();
    let cases = [&machines[0], &machines[machines.len() - 1]].map(|machine| cases.map(|case| (machine, case))).concat();
    if let Ok(number) = std::env::var(CASE) {
        let (machine, (shift, from_scratch, _)) = cases[number.parse::<usize>().unwrap()];
        return drop(copy(machine, shift, from_scratch));
    }
    for (number, (machine, (.., side))) in cases.into_iter().enumerate() {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]).env("RUST_BACKTRACE", "0");
        let output = command.env(CASE, number.to_string()).output().unwrap();
        let (report, isa) = (String::from_utf8_lossy(&output.stderr), machine.cpu.isa);
        let expected = format!("a fault on {isa}, with buffers against the {side} guard\nthe copy");
        assert!(!output.status.success() && report.contains(&expected), "case {number}: {report}");
    }
}
