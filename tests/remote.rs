//! `--runner`, through a real sshd on the loopback interface.

use std::fs;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rtvm_cuda_stand_in::StandIn;

use crate::support::{RTVM, Sandbox, signal, succeed};

/// An sshd with keys, settings and a port of its own.
struct Server {
    folder: tempfile::TempDir,
    process: Child,
}

impl Server {
    /// `None`, outside CI, if OpenSSH is not installed.
    fn start() -> Option<Self> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let places = std::env::split_paths(&path).chain(["/usr/sbin".into()]);
        let Some(sshd) = places.map(|folder| folder.join("sshd")).find(|program| program.is_file()) else {
            rtvm_cpu_rig::skip("there is no sshd; run scripts/setup-system");
            return None;
        };
        // As root, sshd insists on this empty folder, which only its service makes.
        fs::create_dir_all("/run/sshd").ok();
        let folder = tempfile::tempdir().unwrap();
        let (home, write) = (folder.path().display(), |name, text| fs::write(folder.path().join(name), text).unwrap());
        for key in ["host", "user"] {
            succeed(Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f", key]).current_dir(&folder));
        }
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port();
        write("banner", "Authorised use only".to_owned());
        write("known", format!("board {}", fs::read_to_string(folder.path().join("host.pub")).unwrap()));
        write(
            "server",
            format!(
                "ListenAddress 127.0.0.1:{port}\nHostKey {home}/host\nAuthorizedKeysFile {home}/user.pub\n\
                 Banner {home}/banner\nPidFile none\nStrictModes no\nAuthenticationMethods publickey\n"
            ),
        );
        write(
            "client",
            format!(
                "HostName 127.0.0.1\nPort {port}\nHostKeyAlias board\nUserKnownHostsFile {home}/known\n\
                 IdentityFile {home}/user\nIdentitiesOnly yes\nIdentityAgent none\nBatchMode yes\n\
                 KexAlgorithms curve25519-sha256\n"
            ),
        );
        let settings = folder.path().join("server");
        let mut process =
            Command::new(sshd).args(["-D", "-e", "-q", "-f"]).arg(settings).stdin(Stdio::null()).spawn().unwrap();
        while TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err() {
            assert_eq!(process.try_wait().unwrap(), None, "sshd has ended");
            std::thread::sleep(Duration::from_millis(10));
        }
        Some(Self { folder, process })
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The option for a board that counts as a device of its own, and that greets with no last newline.
    fn board(&self, number: usize) -> String {
        let (home, script) = (self.folder.path().display(), self.file(&format!("board{number}")));
        let login = format!("printf Welcome; echo $$ >{home}/pid{number}; export SLURM_STEP_GPUS={number}");
        let refusal = format!("[ -e {home}/off{number} ] && echo No route to the board >&2 && exit 255");
        runner(script, &format!("{refusal}\nexec ssh -F {home}/client board '{login}; exec \"{RTVM}\" worker'"))
    }

    fn kill_worker(&self, number: usize) {
        signal("KILL", fs::read_to_string(self.file(&format!("pid{number}"))).unwrap().trim().parse().unwrap());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}

/// The option that runs these lines, from a script whose path has no spaces.
fn runner(script: PathBuf, lines: &str) -> String {
    fs::write(&script, format!("#!/bin/sh\n{lines}\n")).unwrap();
    fs::set_permissions(&script, fs::Permissions::from_mode(0o755)).unwrap();
    format!("--runner {}", script.display())
}

#[test]
fn a_tuning_over_ssh_outlives_its_runners_and_its_module_runs_there() {
    let Some(server) = Server::start() else { return };
    let (here, first, second) = (Sandbox::new(), server.board(1), server.board(2));
    let mut tuning = here.start(&format!("tune small.onnx --threads 1 --trials 24 --budget 1h {first} {second}"));
    tuning.await_trial();
    fs::write(server.file("off2"), "").unwrap();
    server.kill_worker(1);
    server.kill_worker(2);
    let told = ["on 2 runners", "board1` was lost", "board2` cannot be started again", "No route", "it is dropped"];
    tuning.finish(0).shows(&["24 new trials", " 0 failed", "Whole model"]).says(&told);
    assert_eq!(here.records("tune.db").iter().filter(|record| record.contains(r#""timed""#)).count(), 24);

    here.ok("compile --apply-best").shows(&["ran on a runner's", "1 thread)", "from tune.db"]);
    assert!(here.error_of("small", &format!("small.rtvm {first}")) < 1e-5);
    here.ok(&format!("run small.rtvm --profile --runs 2 --wide {first}")).shows(&["conv 3x3", "medians of 2 runs"]);
    here.ok(&format!("bench small.rtvm --runs 2 {first}")).shows(&["rtvm"]);
    let on_a_terminal = runner(
        server.file("terminal"),
        &format!("exec ssh -tt -F {} board '\"{RTVM}\" worker'", server.file("client").display()),
    );
    here.fails(&format!("run small.rtvm {on_a_terminal}")).says(&["leave -t out"]);
    here.fails(&format!("run small.rtvm {second}")).says(&["board2` ended", "255: No route to the board"]);
}

#[test]
fn the_runners_hardware_and_threads_go_into_the_records_and_the_module() {
    let (here, scripts) = (Sandbox::new(), tempfile::tempdir().unwrap());
    let edits = r#"s/"key":"/&board-/"#;
    let asks_for_three = r#"read hello; { echo "$hello" | sed 's/"threads":null/"threads":3/'; exec cat; }"#;
    let board = runner(scripts.path().join("board"), &format!("{asks_for_three} | '{RTVM}' worker | sed -u '{edits}'"));
    here.ok(&format!("tune small.onnx --trials 2 {board}")).says(&["with 3 threads"]);
    let is_the_boards = |record: &String| record.contains(r#""hardware":"board-"#) && record.contains(r#""threads":3"#);
    assert!(here.records("tune.db").iter().all(is_the_boards));

    for model in ["", "small.onnx"] {
        here.ok(&format!("compile {model} --apply-best")).shows(&["3 threads)", "from tune.db"]);
        here.ok("run small.rtvm").says(&["chosen for board-", "set aside"]);
        here.ok(&format!("compile {model} --apply-best --target cpu")).shows(&["\n0 of "]);
    }
}

#[test]
fn a_machine_with_no_gpu_tunes_for_the_gpus_of_its_runners() {
    let (here, scripts) = (Sandbox::on(StandIn { devices: 0, ..StandIn::default() }), tempfile::tempdir().unwrap());
    let gpu = |number| {
        runner(
            scripts.path().join(format!("gpu{number}")),
            &format!("RTVM_STAND_IN_DEVICES=1 CUDA_VISIBLE_DEVICES={number} exec '{RTVM}' worker"),
        )
    };
    here.fails("tune small.onnx --target cuda").says(&["CUDA is not available"]);
    here.ok(&format!("tune small.onnx --target cuda --trials 3 {} {}", gpu(0), gpu(1))).shows(&["3 new trials"]);
    here.ok("compile --apply-best").shows(&["for cuda (", "from tune.db"]);
    assert!(here.error_of("small", &format!("small.rtvm {}", gpu(0))) < 1e-5);
}

#[test]
fn the_library_tunes_through_a_runner() -> rtvm::Result<()> {
    let here = Sandbox::new();
    let model = rtvm::Model::load(here.path("small.onnx"), &rtvm::Options::new())?;
    let options = rtvm::TuneOptions::new(here.path("board.db")).trials(2).worker("false", &[]);
    model.tune(&options.runner(format!("'{RTVM}' worker")))?.save(here.path("small.rtvm"))?;
    here.ok("inspect small.rtvm").shows(&["board.db"]);
    Ok(())
}
