//! Tunings and runs through runners that are several, foreign, broken or lost.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rtvm_runtime::{Hardware, Model, Schedules, Shapes, Source};
use rtvm_tune::{End, Event, Export, Outcome, RUNNER_TIMEOUT, Remote, Report, Runners, Stage};

use crate::store::exported;
use crate::tuning::{Lab, model};
use crate::worker::{MEETING, SOUND, runner};

const WIDTHS: [usize; 2] = [64, 96];

fn aimed_at(hardware: &Hardware) -> Model {
    let here = model(&WIDTHS);
    let mut options = here.options().clone();
    options.aim_at(hardware.clone());
    Model::new(here.graph().clone(), Default::default(), options, Vec::new()).unwrap()
}

/// A worker that counts as a device of its own, as a scheduler's second GPU does.
fn apart(number: usize, part: &str) -> String {
    format!("SLURM_STEP_GPUS={number} {}", runner(part))
}

/// A worker whose replies are edited.
fn edited(script: &str) -> String {
    format!("{} | sed -u '{script}'", runner(SOUND))
}

impl Lab {
    /// The report or the error, and the notices. Without `finals` it ends with the search.
    fn tune_on(&self, commands: &[String], finals: bool) -> (Result<Report, String>, String) {
        let (cancel, mut notices) = (AtomicBool::new(false), String::new());
        let mut progress = |event| match event {
            Event::Notice(text) => notices += &(text + "\n"),
            Event::Stage(Stage::Finalists) => cancel.store(!finals, Ordering::Relaxed),
            _ => {}
        };
        let report = Runners::connect(commands, "cpu", Some(1), &self.settings, &cancel).and_then(|runners| {
            let model = aimed_at(runners.hardware());
            runners.tune(&model, &self.store, &self.shipped, &mut progress)
        });
        (report.map_err(|error| error.to_string()), notices)
    }

    /// Makes all its `trials`, none of them twice and none failing, and gives the notices.
    #[track_caller]
    fn survives(&self, commands: &[String], trials: usize) -> String {
        let (report, notices) = self.tune_on(commands, false);
        assert_eq!(report.map(|report| (report.trials, report.failed)), Ok((trials, 0)), "{notices}");
        self.assert_nothing_tried_twice(trials);
        notices
    }
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "expected {parts:?} in: {text}");
}

#[test]
fn two_runners_measure_one_task_at_the_same_time() {
    let (lab, meeting) = (Lab::new(20), tempfile::tempdir().unwrap());
    let meets = |number| format!("{MEETING}='{}' {}", meeting.path().display(), apart(number, "meet candidate 1"));
    assert_eq!(lab.survives(&[meets(1), meets(2)], 20), "");
}

#[test]
fn two_runners_on_one_device_take_turns() {
    assert_has(&Lab::new(4).survives(&[runner(SOUND), runner(SOUND)], 4), &["the same device"]);
}

#[test]
fn a_runner_that_dies_is_started_again_and_no_candidate_is_blamed() {
    let notices = Lab::new(5).survives(&[runner("die candidate 2")], 5);
    assert_has(&notices, &["was lost (exit status: 255: last words); starting it again"]);
}

#[test]
fn a_runner_that_falls_silent_is_started_again_and_no_candidate_is_blamed() {
    let mut lab = Lab::new(3);
    lab.settings.runner_timeout = Duration::from_secs(3);
    assert_has(&lab.survives(&[runner("mute candidate 2")], 3), &["was lost (no answer within 3 s"]);
}

#[test]
fn beats_that_tell_of_no_progress_count_as_silence() {
    let mut lab = Lab::new(3);
    (lab.settings.runner_timeout, lab.settings.budget) = (Duration::from_secs(3), Some(Duration::from_secs(120)));
    assert_has(&lab.survives(&[runner("babble candidate 2")], 3), &["was lost (no answer within 3 s"]);
}

#[test]
fn a_reply_that_comes_twice_is_not_taken_for_the_next() {
    assert_has(&Lab::new(4).survives(&[runner("twice candidate 2")], 4), &["it answers another request"]);
}

#[test]
fn a_runner_whose_replies_make_no_sense_is_dropped_and_no_candidate_is_blamed() {
    for (fault, expected) in [("garble", "its reply is damaged"), ("absurd", "a time of 1e-300 s")] {
        let lab = Lab::new(3);
        assert_has(&lab.tune_on(&[runner(&format!("{fault} candidate 1"))], false).0.unwrap_err(), &[expected]);
        assert!(matches!(&lab.trials()[..], [default] if default.trial.outcome.seconds().is_some()));
    }
}

#[test]
fn a_task_that_one_runner_refuses_is_left_to_the_other() {
    // On one device, the first has its turns while the second has nothing in hand.
    let (lab, refusing) = (Lab::new(30), runner("refuse select 1"));
    assert_has(&lab.survives(&[refusing, runner(SOUND)], 30), &["cannot tune", "no room"]);
}

#[test]
fn a_candidate_that_ends_two_workers_is_to_blame() {
    let lab = Lab::new(2);
    assert_eq!(lab.tune_on(&[runner("die candidate 1")], false).0.unwrap().failed, 1);
    assert!(matches!(lab.trials()[1].trial.outcome, Outcome::Crashed { .. }));
}

#[test]
fn a_runner_that_never_measures_blames_no_candidate() {
    let lab = Lab::new(2);
    assert_has(&lab.tune_on(&[runner("die any 1")], false).0.unwrap_err(), &["ends whenever it is to measure"]);
    assert_eq!(lab.trials(), []);
}

#[test]
fn a_runner_that_comes_back_as_other_hardware_is_dropped_and_its_trials_are_kept() {
    let lab = Lab::new(6);
    let mark = lab.folder.path().join("started");
    let mark = mark.display();
    let changing = format!("mkdir '{mark}' || export RTVM_REFERENCE_ONLY=1; {}", runner("die candidate 2"));
    assert_has(&lab.tune_on(&[changing], false).0.unwrap_err(), &["is refused", "-reference-", "trial is kept"]);
    lab.assert_nothing_tried_twice(2);
}

#[test]
fn a_worker_that_is_lost_in_the_finals_is_sent_the_model_again() {
    let (report, notices) = Lab::new(4).tune_on(&[runner("die profile 60")], true);
    assert_has(&notices, &["was lost"]);
    assert!(report.is_ok_and(|report| report.whole_model.is_some() && report.end == End::Trials), "{notices}");
}

#[test]
fn a_runner_that_does_not_start_shows_what_it_printed_and_the_others_go_on() {
    let mut lab = Lab::new(2);
    lab.settings.runner_timeout = Duration::from_secs(3);
    let broken = "echo Permission denied >&2; exit 255".to_owned();
    let commands = [broken.clone(), "printf 'no newline'".to_owned(), "echo queued; exec sleep 60".to_owned()];
    let expected = ["255: Permission denied", "0: no newline", "no answer within 3 s: queued"];
    assert_has(&lab.tune_on(&commands, false).0.unwrap_err(), &expected);
    lab.settings.runner_timeout = RUNNER_TIMEOUT;
    assert_has(&lab.survives(&[broken, runner(SOUND)], 2), &[expected[0], "going on without it"]);
}

#[test]
fn other_versions_other_hardware_and_damaged_greetings_are_refused_by_name() {
    let lab = Lab::new(1);
    for (other, expected) in [
        (edited(r#"s/"release":"[^"]*"/"release":"9.9.9"/"#), "the worker is rtvm 9.9.9 (protocol 1)"),
        (edited(r#"s/"version":1/"version":2/"#), "(protocol 2)"),
        (edited(r#"s/"key":"/&other-/"#), "(other-"),
        (edited(r#"s/"host_threads":1/"host_threads":4/"#), "with 4 threads"),
        (edited(r#"s/"lanes":[0-9]*/"lanes":0/"#), "that no chip has"),
        (edited(r#"s/"description":"/&\\u001b/"#), "a name that no chip has"),
        (edited(r#"s/"target":/"tar":/"#), "its greeting is damaged"),
    ] {
        let error = lab.tune_on(&[runner(SOUND), other.clone()], false).0.unwrap_err();
        assert_has(&error, &[&format!("the runner `{other}` is refused"), expected]);
    }
    assert_eq!(lab.trials(), []);
}

#[test]
fn an_emulators_times_are_marked_and_never_apply_to_real_hardware() {
    let lab = Lab::new(2);
    // Even its key is that of this machine.
    assert!(lab.tune_on(&[edited(r#"s/"emulated":false/"emulated":true/"#)], false).0.unwrap().emulated);
    let text = exported(&lab.store, Export::All);
    assert_eq!(text.matches(r#""emulated":true"#).count(), 2);

    let elsewhere = Lab::new(0);
    elsewhere.store.import("board.jsonl", text.as_bytes()).unwrap();
    let source_for = |model: Model| {
        let source: Arc<dyn Schedules> = elsewhere.store.clone();
        model.with_schedules(vec![source]).plan().unwrap().kernels[0].source.clone()
    };
    let mut emulator = model(&WIDTHS).hardware().for_elsewhere();
    emulator.emulated = true;
    assert_eq!(source_for(aimed_at(&emulator)), Source::Found("tune.db".into()));
    assert_eq!(source_for(model(&WIDTHS)), Source::Default);
}

#[test]
fn a_whole_model_runs_on_a_runner_as_it_does_here() {
    let (here, mut remote) = (model(&WIDTHS), Remote::connect(&runner(SOUND), "cpu", Some(1), RUNNER_TIMEOUT).unwrap());
    let (there, inputs) = (aimed_at(remote.hardware()), here.seeded_inputs(&Shapes::new()).unwrap());
    assert_has(&there.run(&[("x", &inputs[0])]).unwrap_err().to_string(), &["compiled for a runner's"]);
    let run = remote.load(&there, &inputs).unwrap();
    assert_eq!(run.outputs[0].bytes(), here.run(&[("x", &inputs[0])]).unwrap()[0].bytes());
    assert_eq!(remote.time(1, 3).unwrap().len(), 3);
    assert_eq!(remote.profile().unwrap().1.len(), run.plan.steps.len());
}
