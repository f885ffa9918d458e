//! Bochs, which executes AVX-512 on any host. It boots no operating system.

mod firmware;
mod image;

use std::fs;
use std::process::{Command, Stdio};

use rtvm_kir::Isa;

use self::image::{Image, PAGE_TABLES};
use crate::Side;
use crate::emulated::{Emulator, Placed, Stopped};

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

pub struct Bochs {
    model: &'static str,
    image: Image,
}

impl Bochs {
    pub fn new(model: &'static str) -> Bochs {
        Bochs { model, image: Image::new() }
    }
}

impl Emulator for Bochs {
    fn add_function(&mut self, code: &[u8]) -> usize {
        self.image.append(code, 64)
    }

    fn add_buffer(&mut self, contents: &[u8], side: Side, writable: bool) -> Placed {
        self.image.guarded(contents, side, writable)
    }

    fn add_call(&mut self, function: usize, words: &[usize], items: usize, scratch: &Placed) {
        self.image.call(function, words, items, scratch);
    }

    fn start(self) -> Result<Vec<u8>, Stopped> {
        boot(&self.image.finish(), self.model)
    }
}

fn last_lines(text: &str, count: usize) -> String {
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}

/// The image as the calls leave it.
fn boot(image: &[u8], model: &str) -> Result<Vec<u8>, Stopped> {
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
    let calls_ended = output.stdout.iter().filter(|&&byte| byte == firmware::PROGRESS).count();
    let log = fs::read_to_string(folder.path().join("log")).unwrap_or_default();
    fs::read(folder.path().join("after")).ok().filter(|_| !log.contains("PANIC")).ok_or_else(|| {
        let printed = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        let ends = [last_lines(&log, 24), last_lines(&printed[0], 4), last_lines(&printed[1], 4)];
        Stopped { calls_ended, log: ends.join("\n") }
    })
}
