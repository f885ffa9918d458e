//! The real worker as a child process, behind an input that can make it misbehave.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdin, ChildStdout, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::child;
use crate::tuning::model;

const TEST: &str = "worker::a_worker_refuses_another_version_and_ends_with_its_input";
const TAG: &str = "<rtvm-worker> ";
/// The folder of the part "meet".
pub const MEETING: &str = "RTVM_TEST_MEETING";

/// The command for a worker that plays a part. "FAULT WHICH N" does the fault in place of the Nth request of its life
/// that measures "any" schedule, a "candidate" in the search or a "repeat" of one, or that asks for a "profile" or to
/// "select" a task.
///
/// | fault | the worker |
/// |---|---|
/// | "crash", "hang", "wrong", "fault" | acts as if the candidate did that |
/// | "die" | ends as ssh does when its connection breaks |
/// | "mute" | never gets the request |
/// | "babble" | never gets the request, and sends the same beat without end |
/// | "twice" | answers the request twice |
/// | "garble" | answers with what is no JSON |
/// | "absurd" | answers with a time that no run takes |
/// | "refuse" | answers with an error |
/// | "meet" | waits for a second worker to come as far, and goes on |
/// | "drift" | invents times: 1 s for the first schedule and 1.2 s for others, and half that from the Nth on |
pub fn command(part: &str) -> Vec<OsString> {
    child::command_line(TEST, part).into_iter().map(OsString::from).collect()
}

/// The same for a shell.
pub fn runner(part: &str) -> String {
    child::command_line(TEST, part).iter().map(|word| format!("'{word}' ")).collect()
}

pub const SOUND: &str = "none any 0";

fn play_worker() {
    let Some(part) = child::part() else { return };
    let (input, mut forward) = io::pipe().unwrap();
    std::thread::spawn(move || {
        let [fault, which, at] = part.split(' ').collect::<Vec<_>>()[..] else { panic!("{part}") };
        let (at, mut count, mut seen) = (at.parse::<usize>().unwrap(), 0, Vec::new());
        let mut pass_on = |line: &[u8]| forward.write_all(&[line, b"\n"].concat()).unwrap();
        for line in io::stdin().lock().split(b'\n').map_while(Result::ok) {
            let (number, request) = line.split_at(line.iter().position(|&byte| byte == b'{').unwrap_or(0));
            let reply = |reply: Value| println!("{TAG}{}{reply}", String::from_utf8_lossy(number));
            let request: Value = serde_json::from_slice(request).unwrap_or_default();
            let (schedule, effort) = (&request["measure"][0], &request["measure"][1]);
            let counts = match which {
                "profile" | "select" => !request[which].is_null(),
                "candidate" => !effort["give_up_above"].is_null(),
                "repeat" => seen.contains(schedule) && seen[0] != *schedule,
                _ => !schedule.is_null(),
            };
            count += usize::from(counts);
            seen.extend((!schedule.is_null()).then(|| schedule.clone()));
            match if counts && (count == at || fault == "drift") { fault } else { "none" } {
                "drift" => {
                    let seconds = if seen[0] == *schedule { 1.0 } else { 1.2 } * if count < at { 1.0 } else { 0.5 };
                    reply(json!({"done": [seconds]}));
                }
                "crash" | "die" => {
                    eprintln!("last words");
                    std::process::exit(if fault == "crash" { 139 } else { 255 });
                }
                "mute" => {}
                "babble" => loop {
                    reply(json!({"alive": {"busy_beats": 1, "frames_received": 0}}));
                    std::thread::sleep(Duration::from_millis(1));
                },
                "twice" => (0..2).for_each(|_| reply(json!({"done": [1e-3]}))),
                "garble" => println!("{TAG}{{"),
                "absurd" => reply(json!({"done": [1e-300]})),
                "refuse" => reply(json!({"error": "no room"})),
                "hang" => reply(json!({"alive": {"busy_beats": 3600, "frames_received": 0}})),
                "wrong" => reply(json!({"rejected": {"Wrong": "off by one"}})),
                "fault" => reply(json!({"rejected": {"Fault": "illegal address"}})),
                "meet" => {
                    meet();
                    pass_on(&line);
                }
                _ => pass_on(&line),
            }
        }
    });
    print!("Welcome to rtvm-worker 1! {{ This banner is no part of the protocol, and has no newline.");
    let served = rtvm_tune::serve(input, io::stdout()).inspect_err(|error| eprintln!("{error}"));
    std::process::exit(i32::from(served.is_err()));
}

fn meet() {
    let folder = std::path::PathBuf::from(std::env::var_os(MEETING).unwrap());
    std::fs::write(folder.join(std::process::id().to_string()), "").unwrap();
    while folder.read_dir().unwrap().count() < 2 {
        std::thread::sleep(Duration::from_millis(5));
    }
}

struct Worker {
    process: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Worker {
    fn start() -> Worker {
        let mut command = child::command(TEST, SOUND);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Worker { input: process.stdin.take().unwrap(), output: BufReader::new(process.stdout.take().unwrap()), process }
    }

    fn next(&mut self, wanted: impl Fn(&str) -> bool) -> String {
        self.output.by_ref().lines().map(Result::unwrap).find(|line| line.contains(TAG) && wanted(line)).unwrap()
    }

    #[track_caller]
    fn expect(&mut self, request: impl std::fmt::Display, part: &str) {
        writeln!(self.input, "{request}").unwrap();
        let reply = self.next(|line| !line.contains("alive"));
        assert!(reply.contains(part), "expected {part:?} in {reply}");
    }

    fn greet(&mut self) {
        let hello = json!({"version": 1, "release": env!("CARGO_PKG_VERSION"), "target": "cpu", "threads": 1});
        self.expect(hello, r#""threads":1"#);
    }

    /// Whether it succeeded, and what it said.
    fn end(self) -> (bool, String) {
        drop(self.input);
        let ended = self.process.wait_with_output().unwrap();
        (ended.status.success(), String::from_utf8(ended.stderr).unwrap())
    }
}

#[test]
fn a_worker_refuses_another_version_and_ends_with_its_input() {
    play_worker();
    let mut worker = Worker::start();
    worker.expect(json!({"version": 2, "release": "7.0.0"}), "the tuner rtvm 7.0.0 (protocol 2)");
    worker.expect(json!({"version": 1, "release": "7.0.0"}), "the tuner rtvm 7.0.0 (protocol 1)");
    worker.greet();
    assert_eq!(worker.end(), (true, String::new()));
}

#[test]
fn a_worker_refuses_damaged_and_oversized_requests_by_name() {
    let mut worker = Worker::start();
    worker.greet();
    let graph = "input %x: f32[1000000,1000000]\n%y = relu(%x)\noutput y = %y".parse().unwrap();
    let select = |task: &rtvm_ir::Task| json!({"select": {"task": task, "template": "old", "template_version": 0}});
    worker.expect("nonsense", "a request is damaged");
    worker.expect("[".repeat(100_000), "a request is damaged");
    worker.expect(json!({"profile": 0}), "no such variant");
    worker.expect(json!("load_model"), "no module is attached");
    worker.expect(json!({"run": {"variant": 0, "untimed": 0, "timed": 1u64 << 60}}), "limit of 100000");
    worker.expect(select(&rtvm_ir::Task::plain(graph)), "MiB are free");
    worker.expect(select(&model(&[64, 96]).plan().unwrap().kernels[0].task), "not old v0");
    writeln!(worker.input, "piece 3 0\nabc").unwrap();
    let (succeeded, said) = worker.end();
    assert!(!succeeded && said.contains("does not match its checksum"), "{said}");
}

#[test]
fn a_worker_that_is_busy_says_so_and_still_ends_with_its_input() {
    let (mut worker, plan) = (Worker::start(), model(&[512, 2048]).plan().unwrap());
    let kernel = &plan.kernels[0];
    worker.greet();
    worker.expect(json!({"prepare": {"weight_bytes": 0}}), "done");
    let select = json!({"task": kernel.task, "template": kernel.template, "template_version": kernel.version});
    worker.expect(json!({ "select": select }), "done");
    let effort = rtvm_runtime::Effort { time: Duration::ZERO, min_runs: 100_000, give_up_above: None };
    writeln!(worker.input, "{}", json!({"measure": [kernel.schedule, effort]})).unwrap();
    assert!(worker.next(|line| !line.contains(r#""busy_beats":0"#)).contains(r#""busy_beats":1"#));
    assert!(worker.end().0);
}
