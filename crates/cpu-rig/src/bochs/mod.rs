//! Runs jobs under Bochs, which executes AVX-512 on any host. One boot, with no operating system, runs them all.

mod firmware;
mod image;

use std::fs;
use std::process::{Command, Stdio};

use rtvm_kir::{Cpu, Isa};

use self::image::{Image, PAGE_TABLES};
use crate::{Arguments, Job, POISON, Side};

/// Each instruction set that Bochs adds, with the oldest of its processors that has it.
const MODELS: [(Isa, &str); 3] = [
    (Isa::Avx512 { vnni: false }, "corei7_skylake_x"),
    (Isa::Avx512 { vnni: true }, "corei7_icelake_u"),
    (Isa::Avx512Vnni, "corei7_icelake_u"),
];

/// Those for the instruction sets that are not `here`.
pub fn models(here: &[Isa]) -> Vec<(Isa, &'static str)> {
    let models: Vec<_> = MODELS.into_iter().filter(|(isa, _)| !here.contains(isa)).collect();
    if models.is_empty() || crate::tools::is_installed("bochs") { models } else { vec![] }
}

/// The arguments as each job leaves them, against the lower guards and against the upper.
pub fn run(jobs: &[Job], cpu: &Cpu, model: &str) -> Vec<[Arguments; 2]> {
    let (mut image, mut callers) = (Image::new(), vec![]);
    let mut place = |job| {
        let functions: Vec<_> = Job::compile(job, cpu).iter().map(|bytes| image.append(bytes, 64)).collect();
        [Side::Lower, Side::Upper].map(|side| {
            let guarded = |(at, contents): (usize, &Vec<u8>)| image.guarded(contents, side, job.writes(at));
            let buffers: Vec<_> = job.arguments.iter().enumerate().map(guarded).collect();
            let addresses: Vec<_> = buffers.iter().map(|buffer| buffer.address).collect();
            let mut rooms: Vec<_> =
                buffers.into_iter().map(|buffer| buffer.room).zip(job.arguments.iter().map(Vec::len)).collect();
            for (stage, &function) in job.stages.iter().zip(&functions) {
                let bytes = stage.scratch_bytes();
                let scratch = image.guarded(&vec![POISON; bytes], side, true);
                let words = job.words(stage, &addresses);
                image.call(function, &words, stage.kernel.items, scratch.address..scratch.address + bytes);
                rooms.push((scratch.room, bytes));
                callers.push((job, side));
            }
            (side, rooms)
        })
    };
    let placed: Vec<_> = jobs.iter().map(&mut place).collect();
    let memory = boot(&image.finish(), model).unwrap_or_else(|(calls, log)| match callers.get(calls) {
        Some((job, side)) => panic!("{}\n{log}", job.fault(cpu, *side)),
        None => panic!("bochs failed\n{log}"),
    });
    let read = |(job, sides): (&Job, [(Side, Vec<_>); 2])| {
        sides.map(|(side, rooms)| {
            let contents = |(room, bytes): (std::ops::Range<_>, _)| side.contents(&memory[room], bytes, job);
            let mut arguments: Arguments = rooms.into_iter().map(contents).collect();
            arguments.truncate(job.arguments.len());
            arguments
        })
    };
    jobs.iter().zip(placed).map(read).collect()
}

fn last_lines(text: &str, count: usize) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}

/// The image as the calls leave it. After a fault: how many calls had ended, and the end of the log.
fn boot(image: &[u8], model: &str) -> Result<Vec<u8>, (usize, String)> {
    let megabytes = (PAGE_TABLES + image.len()).div_ceil(1 << 20) + 4;
    // The firmware handles no exception, so any is a triple fault, which ends Bochs.
    let configuration = format!(
        "cpu: model={model}, reset_on_triple_fault=0
        memory: guest={megabytes}, host={megabytes}
        romimage: file=firmware
        optramimage1: file=before, address={PAGE_TABLES:#x}
        display_library: term
        plugin_ctrl: speaker=0, parallel=0, serial=0, gameport=0
        sound: driver=dummy
        pci: enabled=0
        port_e9_hack: enabled=1
        magic_break: enabled=1
        panic: action=fatal
        log: log\n"
    );
    let commands = format!("continue\nwritemem \"after\" {PAGE_TABLES:#x} {}\nquit\n", image.len());
    let folder = tempfile::tempdir().unwrap();
    let files = [("bochsrc", configuration.as_bytes()), ("commands", commands.as_bytes())];
    for (name, bytes) in files.into_iter().chain([("firmware", &firmware::FIRMWARE[..]), ("before", image)]) {
        fs::write(folder.path().join(name), bytes).unwrap();
    }
    let mut bochs = Command::new("bochs");
    bochs.args(["-q", "-f", "bochsrc", "-rc", "commands"]).env("TERM", "dumb").stdin(Stdio::null());
    let output = bochs.current_dir(&folder).output().unwrap();
    let calls = output.stdout.iter().filter(|&&byte| byte == firmware::PROGRESS).count();
    let log = fs::read_to_string(folder.path().join("log")).unwrap_or_default();
    fs::read(folder.path().join("after")).ok().filter(|_| !log.contains("PANIC")).ok_or_else(|| {
        let printed = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        (calls, [last_lines(&log, 24), last_lines(&printed[0], 4), last_lines(&printed[1], 4)].join("\n"))
    })
}
