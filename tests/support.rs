//! A scratch folder to run the command in, and ways to judge what it did.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStderr, Command, Stdio};
use std::sync::{LazyLock, Mutex};

use rtvm_cuda_stand_in::StandIn;
use rtvm_ir::Tensor;
use serde_json::Value;

pub const RTVM: &str = env!("CARGO_BIN_EXE_rtvm");
pub const BENCHMARK_MODELS: [&str; 5] = ["resnet18", "resnet18_v2", "resnet50", "alexnet", "mobilenet_v2"];

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().join(path)
}

pub fn python() -> Command {
    let program = in_repository(".venv/bin/python");
    assert!(program.exists(), "these tests need the Python environment; run scripts/setup");
    let mut python = Command::new(program);
    python.current_dir(in_repository(""));
    python
}

pub fn example(name: &str) -> PathBuf {
    let program = Path::new(RTVM).with_file_name("examples").join(name);
    assert!(program.exists(), "this test needs the examples, which `cargo test --workspace` builds");
    program
}

pub fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

/// A command that may take 2 GiB of address space, and in an ordinary test run two minutes of the processor.
pub fn capped(program: impl AsRef<OsStr>) -> Command {
    let seconds = if std::env::var_os("RTVM_FUZZ").is_some() { "unlimited" } else { "120" };
    let mut command = Command::new("sh");
    command.args(["-c", &format!("ulimit -c 0; ulimit -v 2097152; ulimit -t {seconds}; exec \"$@\""), "sh"]);
    command.arg(program).env("MALLOC_ARENA_MAX", "1").env("RUST_BACKTRACE", "0");
    command
}

/// The name and contents of each file.
static FIXTURES: LazyLock<Vec<(OsString, Vec<u8>)>> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    succeed(python().arg("tests/fixtures.py").arg(folder.path()));
    let files = folder.path().read_dir().unwrap().map(Result::unwrap);
    files.map(|file| (file.file_name(), fs::read(file.path()).unwrap())).collect()
});

/// A new folder that holds a copy of the fixtures. Commands in it share no cache and no lock with any other test.
pub struct Sandbox {
    folder: tempfile::TempDir,
    environment: Vec<(&'static str, OsString)>,
}

impl Sandbox {
    pub fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("rtvm tést ").tempdir().unwrap();
        for (name, contents) in &*FIXTURES {
            fs::write(folder.path().join(name), contents).unwrap();
        }
        let environment = vec![
            ("TMPDIR", folder.path().into()),
            ("RTVM_CACHE_DIR", folder.path().join("cache").into()),
            ("RTVM_NO_RECORDS", "1".into()),
        ];
        Self { folder, environment }
    }

    pub fn on(machine: StandIn) -> Self {
        let mut sandbox = Self::new();
        sandbox.environment.extend(machine.environment());
        sandbox
    }

    pub fn with(mut self, variable: &'static str, value: impl Into<OsString>) -> Self {
        self.environment.push((variable, value.into()));
        self
    }

    /// Links a benchmark model in as `NAME.onnx`, after building it if need be.
    pub fn add_model(&self, name: &str) {
        static BUILDING: Mutex<()> = Mutex::new(());
        let (model, _building) = (in_repository(&format!("models/{name}.onnx")), BUILDING.lock());
        if !model.exists() {
            succeed(python().args(["-m", "models", name]));
        }
        std::os::unix::fs::symlink(model, self.path(&format!("{name}.onnx"))).unwrap();
    }

    /// Also writes `NAME_inputs.npz`, and `NAME_expected.npz` as ONNX Runtime computes it.
    pub fn add_model_with_outputs(&self, name: &str) {
        self.add_model(name);
        succeed(python().arg("tests/fixtures.py").arg(self.folder.path()).arg(self.path(&format!("{name}.onnx"))));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Any program, in this folder and environment. `python3` is that of the project's environment.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let path =
            std::env::join_paths([in_repository(".venv/bin")].into_iter().chain(std::env::split_paths(&inherited)));
        let mut command = Command::new(program);
        command.current_dir(&self.folder).env("PATH", path.unwrap());
        command.envs(self.environment.iter().cloned()).stdin(Stdio::null());
        command
    }

    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.program(RTVM);
        command.args(arguments.split_whitespace());
        command
    }

    pub fn write_script(&self, name: &str, body: &str) {
        fs::write(self.path(name), format!("#!/bin/sh\n{body}\n")).unwrap();
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }

    #[track_caller]
    pub fn ok(&self, arguments: &str) -> Printed {
        self.exits(0, arguments)
    }

    #[track_caller]
    pub fn fails(&self, arguments: &str) -> Printed {
        self.exits(1, arguments)
    }

    #[track_caller]
    pub fn exits(&self, status: i32, arguments: &str) -> Printed {
        self.start(arguments).finish(status)
    }

    /// In a process group of its own, as a shell starts it.
    pub fn start(&self, arguments: &str) -> Running {
        let mut command = self.command(arguments);
        let stdout = tempfile::NamedTempFile::new().unwrap();
        let mut child =
            command.process_group(0).stdout(stdout.reopen().unwrap()).stderr(Stdio::piped()).spawn().unwrap();
        let stderr = BufReader::new(child.stderr.take().unwrap());
        Running { child, arguments: arguments.to_owned(), stdout, stderr, heard: String::new() }
    }

    /// Runs `rtvm run MODEL_AND_OPTIONS` on `NAME_inputs.npz`, and gives its error against `NAME_expected.npz`.
    #[track_caller]
    pub fn error_of(&self, name: &str, model_and_options: &str) -> f64 {
        self.ok(&format!("run {model_and_options} --inputs {name}_inputs.npz --outputs out.npz"));
        self.output_error(name)
    }

    /// Of `out.npz` against `NAME_expected.npz`, relative to the largest value.
    pub fn output_error(&self, name: &str) -> f64 {
        let [actual, expected] = ["out.npz", &format!("{name}_expected.npz")].map(|file| only_array(&self.path(file)));
        assert_eq!(actual.0, expected.0, "the output's name");
        rtvm_ops::relative_error(&actual.1, &expected.1)
    }

    pub fn read_json(&self, name: &str) -> Value {
        serde_json::from_slice(&fs::read(self.path(name)).unwrap()).unwrap()
    }

    /// The lines that `rtvm db export` writes for this store.
    #[track_caller]
    pub fn records(&self, store: &str) -> Vec<String> {
        self.ok(&format!("db export --log {store}")).stdout.lines().map(str::to_owned).collect()
    }
}

/// The name and contents of the one fp32 array in an `.npz`.
pub fn only_array(file: &Path) -> (String, Tensor) {
    let mut archive = npyz::npz::NpzArchive::open(file).unwrap();
    let [name] = &archive.array_names().map(str::to_owned).collect::<Vec<_>>()[..] else { panic!("not one array") };
    let array = archive.by_name(name).unwrap().unwrap();
    let shape: Vec<usize> = array.shape().iter().map(|&extent| extent as usize).collect();
    (name.clone(), Tensor::from_vec(shape, array.into_vec::<f32>().unwrap()))
}

pub struct Running {
    pub child: Child,
    arguments: String,
    stdout: tempfile::NamedTempFile,
    stderr: BufReader<ChildStderr>,
    heard: String,
}

impl Running {
    /// Returns once a tuning has reported its first trial.
    pub fn await_trial(&mut self) {
        while !self.heard.contains("] 1 trial") {
            assert!(self.stderr.read_line(&mut self.heard).unwrap() > 0, "it ended with no trial:\n{}", self.heard);
        }
    }

    /// Checks the exit status, and what holds for every command.
    #[track_caller]
    pub fn finish(mut self, status: i32) -> Printed {
        self.stderr.read_to_string(&mut self.heard).unwrap();
        let ended = self.child.wait().unwrap();
        let (stdout, stderr) = (fs::read_to_string(&self.stdout).unwrap(), std::mem::take(&mut self.heard));
        let both = format!("rtvm {}\n--- stdout\n{stdout}--- stderr\n{stderr}", self.arguments);
        assert_eq!(ended.code(), Some(status), "{both}");
        assert!(!both.contains(|c: char| c.is_control() && c != '\n' && c != '\t'), "control characters: {both:?}");
        assert!(!stderr.contains("rtvm has a bug") && !stderr.contains("CUDA stand-in: "), "{both}");
        assert_eq!(status != 0, stderr.lines().any(|line| line.starts_with("error: ")), "{both}");
        Printed { stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

/// A negative `process` is a process group.
pub fn signal(name: &str, process: i64) {
    succeed(Command::new("sh").arg("-c").arg(format!("kill -s {name} -- {process}")));
}

pub struct Printed {
    pub stdout: String,
    pub stderr: String,
}

impl Printed {
    /// Standard output has each of these.
    #[track_caller]
    pub fn shows(self, parts: &[&str]) -> Self {
        assert_has(&self.stdout, parts);
        self
    }

    /// Standard error has each of these.
    #[track_caller]
    pub fn says(self, parts: &[&str]) -> Self {
        assert_has(&self.stderr, parts);
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }

    /// The `field` of each entry in a list of the JSON.
    pub fn each(&self, list: &str, field: &str) -> Vec<Value> {
        self.json()[list].as_array().unwrap().iter().map(|entry| entry[field].clone()).collect()
    }
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "expected {part:?} in:\n{text}");
    }
}
