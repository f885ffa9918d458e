//! qemu's user mode. Only the generated code is emulated; all that checks it runs on the host.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs::{self, File, Permissions};
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

use libc::{PROT_EXEC, PROT_NONE, PROT_READ, PROT_WRITE, c_int};
use rtvm_kir::{Isa, NeonDot};

use crate::emulated::{Emulator, Placed, Stopped};
use crate::tools::is_installed;
use crate::{PAGE, POISON, Side};

/// Each instruction set, with the setting by which `scripts/emulate` plays a core that has no more than that.
const MODELS: &[(Isa, &str)] = &[
    (Isa::Neon(NeonDot::None), "QEMU_CPU=cortex-a53"),
    (Isa::Neon(NeonDot::SameSign), "QEMU_CPU=cortex-a76"),
    (Isa::Neon(NeonDot::MixedSign), "QEMU_CPU=max,pauth=off,sve=off"),
    (Isa::Rvv { vlen: 128, zvfh: false }, "VLEN=128"),
    (Isa::Rvv { vlen: 256, zvfh: false }, "VLEN=256"),
    (Isa::Rvv { vlen: 1024, zvfh: false }, "VLEN=1024"),
    (ZVFH, "QEMU_CPU=rv64,v=true,vlen=256,zfh=true,zvfh=true,rvv_ta_all_1s=true,rvv_ma_all_1s=true"),
    (Isa::Rv64, "QEMU_CPU=rv64,v=false"),
];
/// Debian 12's qemu cannot play this, and the one from its backports can.
const ZVFH: Isa = Isa::Rvv { vlen: 256, zvfh: true };
const ZVFH_QEMU_VERSION: u32 = 10;
/// Where the guest maps the memory.
const BASE: usize = 1 << 36;
const RIG: &str = env!("CARGO_MANIFEST_DIR");

/// Those for architectures other than this one.
pub fn models() -> impl Iterator<Item = (Isa, &'static str)> {
    MODELS.iter().copied().filter(|&(isa, _)| {
        let architecture = isa.architecture();
        let qemu = format!("qemu-{architecture}");
        architecture != std::env::consts::ARCH
            && is_installed(&qemu)
            && is_installed(&linker(architecture))
            && (isa != ZVFH || major_version(&qemu) >= ZVFH_QEMU_VERSION)
    })
}

fn linker(architecture: &str) -> String {
    format!("{architecture}-linux-gnu-gcc")
}

fn major_version(qemu: &str) -> u32 {
    let printed = String::from_utf8(Command::new(qemu).arg("--version").output().unwrap().stdout).unwrap();
    let version = printed.split_once(" version ").and_then(|(_, version)| version.split('.').next()?.parse().ok());
    version.unwrap_or_else(|| panic!("{qemu} gives no version: {printed}"))
}

pub struct Qemu {
    architecture: &'static str,
    model: &'static str,
    memory: Vec<u8>,
    /// The input of the guest program.
    commands: String,
}

impl Qemu {
    pub fn new(isa: Isa, model: &'static str) -> Qemu {
        Qemu { architecture: isa.architecture(), model, memory: vec![], commands: String::new() }
    }

    fn command(&mut self, name: &str, numbers: &[usize]) {
        let line = numbers.iter().fold(name.to_owned(), |line, number| format!("{line} {number}"));
        writeln!(self.commands, "{line}").unwrap();
    }

    fn pages(&mut self, bytes: usize, access: c_int) -> Range<usize> {
        let pages = self.memory.len()..self.memory.len() + bytes.next_multiple_of(PAGE);
        self.memory.extend_from_slice(&vec![POISON; pages.len()]);
        // qemu refuses an empty range.
        if bytes > 0 {
            self.command("protect", &[BASE + pages.start, pages.len(), access as usize]);
        }
        pages
    }

    /// The guard page after it is also the one before the next.
    fn place(&mut self, contents: &[u8], side: Side, access: c_int) -> Placed {
        let (room, bytes) = (self.pages(contents.len(), access), contents.len());
        let start = room.start + side.start(bytes, room.len());
        self.memory[start..start + bytes].copy_from_slice(contents);
        self.pages(PAGE, PROT_NONE);
        Placed { address: BASE + start, room, bytes }
    }
}

impl Emulator for Qemu {
    fn add_function(&mut self, code: &[u8]) -> usize {
        self.place(code, Side::Lower, PROT_READ | PROT_EXEC).address
    }

    fn add_buffer(&mut self, contents: &[u8], side: Side, writable: bool) -> Placed {
        self.place(contents, side, if writable { PROT_READ | PROT_WRITE } else { PROT_READ })
    }

    fn add_call(&mut self, function: usize, words: &[usize], items: usize, scratch: &Placed) {
        self.command("call", &[&[function, items, scratch.address, scratch.bytes, POISON.into()], words].concat());
    }

    fn start(self) -> Result<Vec<u8>, Stopped> {
        let folder = tempfile::tempdir().unwrap();
        let [guest, memory, commands] = ["guest", "memory", "commands"].map(|name| folder.path().join(name));
        write_guest(self.architecture, &guest);
        fs::write(&memory, self.memory).unwrap();
        fs::write(&commands, self.commands).unwrap();
        let output = Command::new(Path::new(RIG).join("../../scripts/emulate"))
            .env_remove("QEMU_CPU")
            .envs(self.model.split_once('='))
            .arg(self.architecture)
            .args([&guest, &memory])
            .arg(BASE.to_string())
            .current_dir(&folder)
            .stdin(File::open(commands).unwrap())
            .output()
            .unwrap();
        if !output.status.success() {
            return Err(Stopped {
                calls_ended: output.stdout.len(),
                log: String::from_utf8_lossy(&output.stderr).into(),
            });
        }
        Ok(fs::read(memory).unwrap())
    }
}

/// It is built once in each process.
fn write_guest(architecture: &'static str, path: &Path) {
    static BUILT: Mutex<BTreeMap<&str, Vec<u8>>> = Mutex::new(BTreeMap::new());
    let build = || {
        let target = format!("--target={}-unknown-linux-gnu", architecture.replace("riscv64", "riscv64gc"));
        let status = Command::new("rustc")
            .args(["--edition=2024", "-Cstrip=debuginfo", &target, &format!("-Clinker={}", linker(architecture)), "-o"])
            .args([path, &Path::new(RIG).join("src/qemu/guest.rs")])
            .status();
        assert!(status.unwrap().success(), "the guest was not built; run scripts/setup-system");
        fs::read(path).unwrap()
    };
    fs::write(path, BUILT.lock().unwrap().entry(architecture).or_insert_with(build)).unwrap();
    fs::set_permissions(path, Permissions::from_mode(0o700)).unwrap();
}
