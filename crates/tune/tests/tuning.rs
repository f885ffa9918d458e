//! Whole tunings of small models.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rtvm_cuda_stand_in::StandIn;
use rtvm_ir::{DType, Graph};
use rtvm_runtime::{Model, Options, Schedules, Source};
use rtvm_tune::{End, Event, Export, Outcome, Record, Report, Settings, Shipped, Stage, Store, tune};
use tempfile::TempDir;

use crate::store::exported;
use crate::worker;

/// Matrix products of 16 rows through layers of these widths.
pub fn model(widths: &[usize]) -> Model {
    model_for("cpu", widths)
}

fn model_for(target: &str, widths: &[usize]) -> Model {
    let mut graph: Graph = format!("input %x: f32[16,{}]", widths[0]).parse().unwrap();
    let mut value = graph.inputs[0];
    for (layer, shape) in widths.windows(2).enumerate() {
        let weight = graph.add_constant(format!("w{layer}"), rtvm_ops::random(DType::F32, shape, layer as u64));
        let product = rtvm_ir::MatMul::default();
        value = graph.add(format!("y{layer}"), product, &[value, weight]).unwrap();
    }
    graph.add_output("y", value);
    let options = Options { target: target.into(), threads: Some(1), ..Options::default() };
    Model::new(graph, Default::default(), options, Vec::new()).unwrap()
}

pub struct Lab {
    pub folder: TempDir,
    pub store: Arc<Store>,
    pub shipped: Shipped,
    pub settings: Settings,
}

impl Lab {
    pub fn new(trials: usize) -> Lab {
        let folder = tempfile::tempdir().unwrap();
        let store = Arc::new(Store::open_or_create(&folder.path().join("tune.db")).unwrap());
        let mut settings = Settings::new(worker::command(worker::SOUND));
        settings.trials = Some(trials);
        settings.budget = Some(Duration::from_secs(3600));
        settings.lock_folder = folder.path().to_owned();
        Lab { folder, store, shipped: Shipped::default(), settings }
    }

    /// Tunes until `cancel_at` says so.
    fn tune_until(&self, model: &Model, mut cancel_at: impl FnMut(&Event) -> bool + Send) -> Report {
        let cancel = AtomicBool::new(false);
        let mut progress = |event| _ = cancel.fetch_or(cancel_at(&event), Ordering::Relaxed);
        tune(model, &self.store, &self.shipped, &self.settings, &cancel, &mut progress).unwrap()
    }

    /// Tunes to the end, which must come without a notice.
    fn tune(&self, model: &Model) -> Report {
        self.tune_until(model, |event| if let Event::Notice(text) = event { panic!("{text}") } else { false })
    }

    /// Tunes without the final timings.
    fn search(&self, model: &Model) -> Report {
        self.tune_until(model, |event| *event == Event::Stage(Stage::Finalists))
    }

    /// The trials, each task's oldest first, without the confirmations.
    pub fn trials(&self) -> Vec<Record> {
        let text = exported(&self.store, Export::All);
        let records = text.lines().map(|line| serde_json::from_str::<Record>(line).unwrap());
        records.filter(|record| !matches!(record.trial.outcome, Outcome::Confirmed { .. })).collect()
    }

    pub fn assert_nothing_tried_twice(&self, expected: usize) {
        let trials = self.trials();
        let distinct: HashSet<_> = trials.iter().map(|record| (&record.subject.key, &record.trial.schedule)).collect();
        assert_eq!((trials.len(), distinct.len()), (expected, expected));
    }
}

#[test]
fn a_tuning_confirms_winners_that_a_model_then_takes() {
    let (lab, model) = (Lab::new(14), model(&[64, 64, 64, 96]));
    let report = lab.tune(&model);
    assert_eq!((report.trials, report.failed, report.end), (14, 0, End::Trials));
    assert_eq!(report.tasks.iter().map(|task| task.uses).collect::<Vec<_>>(), [2, 1]);
    assert!(report.whole_model.is_some_and(|times| times.after <= times.before));
    for task in &report.tasks {
        assert!(task.best_seconds.unwrap() <= task.default_seconds.unwrap(), "{task:?}");
    }

    let source: Arc<dyn Schedules> = lab.store.clone();
    let (untuned, tuned) = (model.plan().unwrap(), model.with_schedules(vec![source]).plan().unwrap());
    let (trials, summaries) = (lab.trials(), lab.store.list().unwrap());
    for (default, kernel) in untuned.kernels.iter().zip(&tuned.kernels) {
        let first = trials.iter().find(|record| record.subject.key.workload == kernel.key).unwrap();
        assert_eq!(first.trial.schedule, default.schedule);
        let summary = summaries.iter().find(|summary| summary.subject.key.workload == kernel.key).unwrap();
        let best = summary.best.as_ref().unwrap();
        assert!(matches!(best.outcome, Outcome::Confirmed { .. }));
        assert_eq!((&kernel.schedule, &kernel.source), (&best.schedule, &Source::Found("tune.db".into())));
    }
}

#[test]
fn a_new_winner_outranks_one_that_a_wrong_clock_has_dated_later() {
    let (lab, model) = (Lab::new(2), model(&[64, 96]));
    lab.search(&model);
    let mut imported = lab.trials().pop().unwrap();
    imported.trial.outcome = Outcome::Confirmed { seconds: 1000.0 };
    imported.trial.when *= 2;
    lab.store.add(imported.clone()).unwrap();
    let report = lab.tune(&model);
    let best = lab.store.best(&imported.subject.key).unwrap().unwrap();
    assert_eq!(best.outcome.seconds(), report.tasks[0].best_seconds);
}

#[test]
fn an_interrupted_tuning_compares_like_with_like() {
    let (lab, model) = (Lab::new(1), model(&[64, 96]));
    lab.search(&model);
    let mut default = lab.trials().remove(0);
    default.trial.outcome = Outcome::Confirmed { seconds: 1000.0 };
    lab.store.add(default).unwrap();
    let task = lab.search(&model).tasks.remove(0);
    assert_eq!(task.best_seconds.unwrap(), task.default_seconds.unwrap());
}

#[test]
fn tuning_resumes_and_another_model_reuses_the_trials() {
    let lab = Lab::new(5);
    lab.search(&model(&[64, 96]));
    assert_eq!(lab.search(&model(&[64, 96])).tasks[0].earlier_trials, 5);
    let report = lab.search(&model(&[32, 64, 96]));
    assert_eq!(report.tasks.iter().map(|task| task.earlier_trials).collect::<Vec<_>>(), [0, 10]);
    lab.assert_nothing_tried_twice(15);
}

#[test]
fn a_stored_schedule_that_breaks_its_template_is_refused_by_the_name_of_its_store() {
    let (lab, model) = (Lab::new(1), model(&[64, 96]));
    lab.search(&model);
    let mut record = lab.trials().pop().unwrap();
    record.trial.schedule.values_mut().for_each(|value| *value = 1 << 40);
    record.trial.outcome = Outcome::Timed { seconds: 1e-9, measured: None };
    record.trial.when += 1;
    lab.store.add(record).unwrap();

    let source: Arc<dyn Schedules> = lab.store.clone();
    let tuned = model.with_schedules(vec![source]);
    assert_eq!(tuned.plan().unwrap().kernels[0].source, Source::Default);
    assert!(tuned.notices()[0].to_string().contains("from tune.db is set aside"));
    let report =
        lab.tune_until(&model, |event| matches!(event, Event::Notice(text) if text.contains("tune.db are refused")));
    assert_eq!(report.end, End::Cancelled);
}

#[test]
fn a_shipped_record_is_tried_right_after_the_default() {
    let (elsewhere, model) = (Lab::new(12), model(&[64, 96]));
    elsewhere.search(&model);
    let record = elsewhere.trials().pop().unwrap();
    let (_folder, only) = crate::store::store_with([record.clone()]);
    let mut lab = Lab::new(2);
    lab.shipped = Shipped::parse([("chip.jsonl", exported(&only, Export::Best).as_str())]).unwrap();
    lab.search(&model);
    assert_eq!(lab.trials()[1].trial.schedule, record.trial.schedule);
}

/// The outcomes of six trials by a worker that misbehaves at the second candidate of its life; the default goes first.
fn outcomes_with(fault: &str) -> Vec<Option<Outcome>> {
    let mut lab = Lab::new(6);
    lab.settings.worker = worker::command(&format!("{fault} candidate 2"));
    let report = lab.search(&model(&[64, 96]));
    lab.assert_nothing_tried_twice(6);
    let outcomes = lab.trials().into_iter().map(|record| record.trial.outcome);
    let failures: Vec<_> = outcomes.map(|outcome| outcome.seconds().is_none().then_some(outcome)).collect();
    assert_eq!(report.failed, failures.iter().flatten().count());
    failures
}

#[test]
fn a_crash_or_a_device_fault_costs_one_trial_and_brings_a_fresh_worker() {
    for (fault, reason) in [("crash", "exit status: 139: last words"), ("fault", "illegal address")] {
        let crashed = Some(Outcome::Crashed { reason: reason.into() });
        assert_eq!(outcomes_with(fault), [None, None, crashed.clone(), None, crashed, None]);
    }
}

#[test]
fn a_hang_costs_one_trial_and_brings_a_fresh_worker() {
    let hung = outcomes_with("hang").into_iter().map(|outcome| matches!(outcome, Some(Outcome::Hung { .. })));
    assert_eq!(hung.collect::<Vec<_>>(), [false, false, true, false, true, false]);
}

#[test]
fn a_wrong_candidate_is_recorded_and_the_worker_goes_on() {
    let wrong = Some(Outcome::Wrong { reason: "off by one".into() });
    assert_eq!(outcomes_with("wrong"), [None, None, wrong, None, None, None]);
}

#[test]
fn a_finalist_that_turns_out_wrong_does_not_win() {
    let mut lab = Lab::new(4);
    lab.settings.worker = worker::command("wrong repeat 1");
    assert_eq!(lab.tune(&model(&[64, 96])).failed, 1);
    let wrong = lab.trials().pop().unwrap();
    assert!(matches!(wrong.trial.outcome, Outcome::Wrong { .. }));
    let best = lab.store.best(&wrong.subject.key).unwrap().unwrap();
    assert!(matches!(best.outcome, Outcome::Confirmed { .. }) && best.schedule != wrong.trial.schedule);
}

#[test]
fn a_machine_that_speeds_up_makes_no_candidate_look_better_than_it_is() {
    let mut lab = Lab::new(17);
    lab.settings.worker = worker::command("drift any 5");
    lab.search(&model(&[64, 96]));
    let outcomes: Vec<_> = lab.trials().into_iter().map(|record| record.trial.outcome).collect();
    assert_eq!(outcomes[0].seconds(), Some(1.0));
    assert!(outcomes[1..].iter().all(|outcome| outcome.seconds() == Some(1.2)), "{outcomes:?}");
    assert_eq!(outcomes[16], Outcome::Timed { seconds: 1.2, measured: Some(0.6) });
}

#[test]
fn cancelling_keeps_every_reported_trial() {
    let lab = Lab::new(1000);
    let report = lab.tune_until(&model(&[64, 96]), |event| matches!(event, Event::Trial { trials: 3, .. }));
    assert_eq!((report.trials, report.end), (3, End::Cancelled));
    lab.assert_nothing_tried_twice(3);
}

#[test]
fn the_budget_ends_a_trial_in_flight_without_blaming_it() {
    for budget in [Duration::ZERO, Duration::from_secs(1)] {
        let mut lab = Lab::new(1000);
        lab.settings.worker = worker::command("mute any 1");
        lab.settings.budget = Some(budget);
        assert_eq!(lab.tune(&model(&[64, 96])).end, End::Budget);
        assert_eq!(lab.trials(), []);
    }
}

#[test]
fn two_tunings_take_turns_and_share_their_trials() {
    let (first, mut second) = (Lab::new(usize::MAX), Lab::new(usize::MAX));
    second.store = Arc::new(Store::open(&first.folder.path().join("tune.db")).unwrap().unwrap());
    second.settings.lock_folder = first.settings.lock_folder.clone();
    let order = std::sync::Mutex::new(Vec::new());
    // Neither stops before the device has changed hands three times.
    let run = |lab: &Lab, name: char| {
        let report = lab.tune_until(&model(&[256, 384]), |event| {
            let mut order = order.lock().unwrap();
            if matches!(event, Event::Trial { .. }) && order.last() != Some(&name) {
                order.push(name);
            }
            order.len() > 3
        });
        assert_eq!(report.end, End::Cancelled);
        report.trials
    };
    let trials = std::thread::scope(|scope| {
        let other = scope.spawn(|| run(&second, 'b'));
        run(&first, 'a') + other.join().unwrap()
    });
    first.assert_nothing_tried_twice(trials);
}

#[test]
fn a_worker_that_cannot_start_is_an_error_that_names_its_command() {
    let mut lab = Lab::new(1);
    for command in ["no-such-rtvm-worker", "false"] {
        lab.settings.worker = vec![command.into()];
        let result = tune(&model(&[64, 96]), &lab.store, &lab.shipped, &lab.settings, &false.into(), &mut drop);
        assert!(result.unwrap_err().to_string().contains(&format!("`{command}`")));
    }
}

#[test]
fn a_simulated_gpu_checks_candidates_and_leaves_no_times() {
    StandIn::default().run_test(|| {
        let (mut lab, model) = (Lab::new(6), model_for("cuda", &[32, 48]));
        lab.settings.worker = worker::command("fault any 5");
        let report = lab.tune(&model);
        assert_eq!((report.trials, report.failed, report.simulated, report.whole_model), (6, 1, true, None));
        assert_eq!((report.tasks[0].default_seconds, report.tasks[0].best_seconds), (None, None));
        assert_eq!(lab.trials().iter().filter(|record| record.trial.outcome == Outcome::Checked).count(), 5);
        assert!(!exported(&lab.store, Export::All).contains("seconds"));

        let source: Arc<dyn Schedules> = lab.store.clone();
        let tuned = model.with_schedules(vec![source]).plan().unwrap();
        assert_eq!(tuned.kernels[0].schedule, lab.trials()[5].trial.schedule);
    });
}
