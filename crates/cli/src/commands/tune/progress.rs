//! A tuning's progress: a live bar on a terminal, and an occasional line elsewhere.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use rtvm_tune::Event;

use crate::terminal::{self, count, one_line};

const BETWEEN_LINES: Duration = Duration::from_secs(5);
/// Drawing competes with the candidate that is being timed.
const DRAWINGS_A_SECOND: u8 = 4;

pub struct Progress {
    started: Instant,
    /// Hidden off a terminal.
    bar: ProgressBar,
    last_line: Option<Instant>,
}

impl Progress {
    pub fn new(started: Instant) -> Self {
        Self { started, bar: ProgressBar::hidden(), last_line: None }
    }

    pub fn show(&mut self, event: Event) {
        match event {
            Event::Started { hardware, threads, runners, tasks, earlier_trials, budget } => {
                let threads = if threads > 1 { format!(" with {threads} threads") } else { String::new() };
                let hardware = if runners > 1 { format!("{runners} runners of {hardware}") } else { hardware };
                let (tasks, earlier) = (count(tasks, "task"), count(earlier_trials, "earlier trial"));
                let limit = humantime::format_duration(budget);
                terminal::progress(one_line(format!(
                    "Tuning {tasks} on {hardware}{threads} for up to {limit}, after {earlier}"
                )));
                if std::io::stderr().is_terminal() {
                    self.bar = live_bar(self.started, budget);
                }
            }
            Event::Stage(stage) if self.bar.is_hidden() => terminal::progress(format!("{} {stage}", self.clock())),
            Event::Stage(stage) => self.bar.set_prefix(stage.to_string()),
            Event::Trial { label, outcome, trials, speedup } => {
                if let Some(reason) = outcome.failure() {
                    self.bar.suspend(|| terminal::notice(format!("a candidate for {label} failed: {reason}")));
                }
                let gain = speedup.map(|speedup| format!(", {speedup:.2}x over the defaults")).unwrap_or_default();
                let state = one_line(format!("{}{gain}; {label}", count(trials, "trial")));
                if !self.bar.is_hidden() {
                    self.bar.set_message(state);
                } else if self.last_line.is_none_or(|last| last.elapsed() >= BETWEEN_LINES) {
                    terminal::progress(format!("{} {state}", self.clock()));
                    self.last_line = Some(Instant::now());
                }
            }
            Event::Notice(text) => self.bar.suspend(|| terminal::notice(text)),
        }
    }

    fn clock(&self) -> String {
        format!("[{:4} s]", self.started.elapsed().as_secs())
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

/// The bar fills with the clock, since it is the budget that ends a tuning.
fn live_bar(started: Instant, budget: Duration) -> ProgressBar {
    const WIDTH: usize = 24;
    let spent = move |_: &indicatif::ProgressState, out: &mut dyn std::fmt::Write| {
        let filled = "#".repeat((started.elapsed().div_duration_f64(budget).min(1.0) * WIDTH as f64) as usize);
        write!(out, "[{filled:-<WIDTH$}] {}/{} s", started.elapsed().as_secs(), budget.as_secs()).ok();
    };
    let style = ProgressStyle::with_template("{spent} {prefix}\n{wide_msg}").expect("the template is valid");
    let bar = ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr_with_hz(DRAWINGS_A_SECOND));
    bar.set_style(style.with_key("spent", spent));
    bar.enable_steady_tick(Duration::from_secs(1) / u32::from(DRAWINGS_A_SECOND));
    bar
}
