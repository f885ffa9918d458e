//! Runs jobs under qemu's user mode. Only the generated code is emulated; all that checks it runs on the host.

use std::fmt::Write;
use std::fs::{self, File};
use std::ops::Range;
use std::path::Path;
use std::process::Command;

use libc::{PROT_EXEC, PROT_NONE, PROT_READ, PROT_WRITE};
use rtvm_kir::{Cpu, Isa, NeonDot};

use crate::tools::is_installed;
use crate::{Arguments, Job, PAGE, POISON, Side};

/// Each instruction set, with the setting by which `scripts/emulate` plays a core that has no more than that.
const MODELS: &[(Isa, &str)] = &[
    (Isa::Neon(NeonDot::None), "QEMU_CPU=cortex-a53"),
    (Isa::Neon(NeonDot::SameSign), "QEMU_CPU=cortex-a76"),
    (Isa::Neon(NeonDot::MixedSign), "QEMU_CPU=max,pauth=off,sve=off"),
    (Isa::Rvv { vlen: 128, zvfh: false }, "VLEN=128"),
    (Isa::Rvv { vlen: 256, zvfh: false }, "VLEN=256"),
    (Isa::Rvv { vlen: 1024, zvfh: false }, "VLEN=1024"),
    (Isa::Rv64, "QEMU_CPU=rv64,v=false"),
];
/// Debian 12's qemu has no Zvfh, so this is played only when `RTVM_MACHINES` names it.
const ZVFH: (Isa, &str) = (
    Isa::Rvv { vlen: 256, zvfh: true },
    "QEMU_CPU=rv64,v=true,vlen=256,zfh=true,zvfh=true,rvv_ta_all_1s=true,rvv_ma_all_1s=true",
);
/// Where the guest maps the memory.
const BASE: usize = 1 << 36;

/// Those for architectures other than this one.
pub fn models() -> impl Iterator<Item = (Isa, &'static str)> {
    let zvfh = std::env::var("RTVM_MACHINES").is_ok_and(|name| name == ZVFH.0.to_string()).then_some(ZVFH);
    MODELS.iter().copied().chain(zvfh).filter(|(isa, _)| {
        let architecture = isa.architecture();
        let tools = [format!("qemu-{architecture}"), format!("{architecture}-linux-gnu-gcc")];
        architecture != std::env::consts::ARCH && tools.iter().all(|tool| is_installed(tool))
    })
}

/// The guest's memory and its commands.
#[derive(Default)]
struct Script {
    memory: Vec<u8>,
    commands: String,
}

/// A buffer's address in the guest, and the pages of the memory that it lies in.
struct Placed {
    address: usize,
    room: Range<usize>,
    bytes: usize,
}

impl Script {
    fn command(&mut self, name: &str, numbers: &[usize]) {
        let line = numbers.iter().fold(name.to_owned(), |line, number| format!("{line} {number}"));
        writeln!(self.commands, "{line}").unwrap();
    }

    fn pages(&mut self, bytes: usize, access: libc::c_int) -> Range<usize> {
        let pages = self.memory.len()..self.memory.len() + bytes.next_multiple_of(PAGE);
        self.memory.extend_from_slice(&vec![POISON; pages.len()]);
        // qemu refuses an empty range.
        if bytes > 0 {
            self.command("protect", &[BASE + pages.start, pages.len(), access as usize]);
        }
        pages
    }

    /// The guard page after it is also the one before the next.
    fn place(&mut self, contents: &[u8], side: Side, access: libc::c_int) -> Placed {
        let (room, bytes) = (self.pages(contents.len(), access), contents.len());
        let start = room.start + side.start(bytes, room.len());
        self.memory[start..start + bytes].copy_from_slice(contents);
        self.pages(PAGE, PROT_NONE);
        Placed { address: BASE + start, room, bytes }
    }

    /// Gives the job's arguments, and then each stage's scratch.
    fn add(&mut self, job: &Job, functions: &[usize], side: Side) -> Vec<Placed> {
        let access = |at| if job.writes(at) { PROT_READ | PROT_WRITE } else { PROT_READ };
        let mut buffers: Vec<_> =
            job.arguments.iter().enumerate().map(|(at, contents)| self.place(contents, side, access(at))).collect();
        let addresses: Vec<_> = buffers.iter().map(|buffer| buffer.address).collect();
        for (stage, &function) in job.stages.iter().zip(functions) {
            let scratch = self.place(&vec![POISON; stage.scratch_bytes()], side, PROT_READ | PROT_WRITE);
            let call = [function, stage.kernel.items, scratch.address, scratch.bytes, POISON.into()];
            self.command("call", &[&call[..], &job.words(stage, &addresses)].concat());
            buffers.push(scratch);
        }
        buffers
    }
}

/// The arguments as each job leaves them, against the lower guards and against the upper.
pub fn run(jobs: &[Job], cpu: &Cpu, model: &str) -> Vec<[Arguments; 2]> {
    let (mut script, mut callers) = (Script::default(), vec![]);
    let mut add = |job| {
        let code = |bytes: &Vec<u8>| script.place(bytes, Side::Lower, PROT_READ | PROT_EXEC).address;
        let functions: Vec<_> = Job::compile(job, cpu).iter().map(code).collect();
        [Side::Lower, Side::Upper].map(|side| {
            callers.extend(functions.iter().map(|_| (job, side)));
            (side, script.add(job, &functions, side))
        })
    };
    let placed: Vec<_> = jobs.iter().map(&mut add).collect();
    let memory = emulate(script, cpu.isa, model).unwrap_or_else(|(calls, log)| match callers.get(calls) {
        Some((job, side)) => panic!("{}\n{log}", job.fault(cpu, *side)),
        None => panic!("qemu failed\n{log}"),
    });
    let read = |(job, sides): (&Job, [(Side, Vec<Placed>); 2])| {
        sides.map(|(side, buffers)| {
            let contents = |buffer: Placed| side.contents(&memory[buffer.room], buffer.bytes, job);
            let mut arguments: Arguments = buffers.into_iter().map(contents).collect();
            arguments.truncate(job.arguments.len());
            arguments
        })
    };
    jobs.iter().zip(placed).map(read).collect()
}

/// The memory afterwards, or how many calls returned and what qemu said.
fn emulate(script: Script, isa: Isa, model: &str) -> Result<Vec<u8>, (usize, String)> {
    let (rig, folder) = (Path::new(env!("CARGO_MANIFEST_DIR")), tempfile::tempdir().unwrap());
    let [guest, memory, commands] = ["guest", "memory", "commands"].map(|name| folder.path().join(name));
    let architecture = isa.architecture();
    let built = Command::new("rustc")
        .args([
            "--edition=2024",
            &format!("--target={}-unknown-linux-gnu", architecture.replace("riscv64", "riscv64gc")),
        ])
        .args([&format!("-Clinker={architecture}-linux-gnu-gcc"), "-o"])
        .args([&guest, &rig.join("src/qemu/guest.rs")])
        .status();
    assert!(built.unwrap().success(), "the guest was not built; run scripts/setup-system");
    fs::write(&memory, script.memory).and_then(|()| fs::write(&commands, script.commands)).unwrap();
    let output = Command::new(rig.join("../../scripts/emulate"))
        .env_remove("QEMU_CPU")
        .envs(model.split_once('='))
        .arg(architecture)
        .args([&guest, &memory])
        .arg(BASE.to_string())
        .current_dir(&folder)
        .stdin(File::open(commands).unwrap())
        .output()
        .unwrap();
    if !output.status.success() {
        return Err((output.stdout.len(), String::from_utf8_lossy(&output.stderr).into_owned()));
    }
    Ok(fs::read(memory).unwrap())
}
