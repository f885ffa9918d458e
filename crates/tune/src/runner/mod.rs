//! Measures through a worker process, here or on another machine.
//!
//! From the top: [`Runners`] are those of one tuning, and a [`Remote`] runs whole models. A [`Runner`] makes the
//! requests, its `link` replaces a worker that is lost, a `process` is one worker, and `wire` carries the `protocol`.

mod link;
mod process;
mod protocol;
mod remote;
mod runners;
mod wire;
mod worker;

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use rtvm_ir::Tensor;
use rtvm_kernels::Schedule;
use rtvm_runtime::{DeviceTimes, Effort, Failure, Model};

use crate::clock::Stop;
use crate::store::Outcome;
use crate::workload::Brief;
use link::{Link, WRONG_KIND};
pub(crate) use process::Launch;
use process::{Loss, Lost, Message};
pub(crate) use protocol::Greeting;
use protocol::{Reply, Request, SECONDS, Tensors, unlike};
pub use remote::{Remote, RemoteRun};
pub use runners::Runners;
use wire::Attachment;
pub use worker::serve;

pub(crate) struct Runner<'a> {
    pub link: Link<'a>,
    /// The size of the model's weights.
    pub weight_bytes: usize,
    /// The task that the setup selects.
    selected: Option<Arc<Brief>>,
    is_prepared: bool,
}

fn plain(request: Request) -> Arc<Message> {
    Message::new(request, Attachment::None)
}

impl<'a> Runner<'a> {
    /// `link` has a greeting.
    fn new(link: Link<'a>) -> Self {
        Runner { link, weight_bytes: 0, selected: None, is_prepared: false }
    }

    pub fn greeting(&self) -> &Greeting {
        self.link.greeting.as_ref().expect("a runner is made from a link that has one")
    }

    pub fn require_hardware_of(&self, model: &Model) -> crate::Result<()> {
        unlike(&self.greeting().hardware, model.hardware())
            .map_or(Ok(()), |[own, wanted]| Err(self.link.error(format!("is {own}, and the model is for {wanted}"))))
    }

    /// Its device, in a form that suits a file's name.
    pub fn device_name(&self) -> String {
        let Greeting { device, place, .. } = self.greeting();
        let device: String = device.chars().take(64).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
        let is_here = matches!(self.link.launch, Launch::Local(_)) || *place == worker::place();
        if is_here { device } else { format!("{device}-at-{place:016x}") }
    }

    /// Has a batch of candidates assembled together. If that fails, their trials find the one to blame.
    pub fn prefetch(&mut self, task: &Arc<Brief>, schedules: Vec<Schedule>, limit: Duration) -> Result<(), Stop> {
        self.select(task)?;
        if let Err(lost) = self.link.ask_once(&plain(Request::Prefetch(schedules)), limit)? {
            self.link.tell_of_loss(&lost.reason);
        }
        Ok(())
    }

    pub fn measure(
        &mut self,
        task: &Arc<Brief>,
        schedule: Schedule,
        effort: Effort,
        limit: Duration,
    ) -> Result<Outcome, Stop> {
        self.select(task)?;
        let reply = match self.link.ask(&plain(Request::Measure(schedule, effort)), limit)? {
            Ok((reply, _)) => reply,
            Err(Lost { how: Loss::Overdue, reason }) => return Ok(Outcome::Hung { reason }),
            // A crash rules a schedule out for good, so it is not taken on the word of a runner that never worked.
            Err(Lost { how: Loss::Ended, reason }) if !self.link.has_worked() => {
                return Err(Stop::Dropped(self.link.error(format!("ends whenever it is to measure: {reason}"))));
            }
            Err(Lost { reason, .. }) => return Ok(Outcome::Crashed { reason }),
        };
        self.link.note_success();
        Ok(match reply {
            Reply::Rejected(Failure::Invalid(reason)) => Outcome::Invalid { reason },
            Reply::Rejected(Failure::Wrong(reason)) => Outcome::Wrong { reason },
            Reply::Rejected(Failure::Fault(reason)) => {
                self.link.hang_up();
                Outcome::Crashed { reason }
            }
            Reply::Done(_) if self.greeting().hardware.simulated => Outcome::Checked,
            Reply::Done(times) => Outcome::Timed { seconds: self.checked(times, 1)?[0], measured: None },
            Reply::Error(reason) => return Err(Stop::Refused(reason)),
            _ => return Err(self.link.distrust(WRONG_KIND)),
        })
    }

    /// Sends the model as a module, since the worker may share no disk with us. Gives the seconds of loading it there.
    pub fn load_model(&mut self, model: &Model, inputs: Option<&[Tensor]>) -> Result<f64, Stop> {
        let module = || -> Result<File, Box<dyn std::error::Error>> {
            let folder = tempfile::tempdir()?;
            let path = folder.path().join("model.rtvm");
            model.save(&path)?;
            Ok(File::open(path)?)
        };
        let module = module().map_err(|error| Stop::Refused(format!("the model cannot be packed for it: {error}")))?;
        (self.selected, self.is_prepared) = (None, false);
        self.link.forget_setup(0);
        let seconds = self.set_up_timed(Message::new(Request::LoadModel, Attachment::File(module)))?;
        if let Some(inputs) = inputs {
            let request = Request::UseInputs(Tensors::of(inputs));
            self.link.set_up(Message::new(request, Attachment::Tensors(inputs.to_vec())))?;
        }
        Ok(seconds)
    }

    /// Gives the seconds of compiling it.
    pub fn add_variant(&mut self, schedules: Vec<(String, Schedule)>) -> Result<f64, Stop> {
        self.set_up_timed(plain(Request::AddVariant(schedules)))
    }

    /// The seconds of each of a variant's `tasks`, inside the model.
    pub fn profile(&mut self, variant: usize, tasks: usize) -> Result<Vec<f64>, Stop> {
        self.times(Request::Profile(variant), tasks)
    }

    pub fn run(&mut self, variant: usize, untimed: usize, timed: usize) -> Result<Vec<(f64, DeviceTimes)>, Stop> {
        let (Reply::Ran(runs), _) = self.link.expect(&plain(Request::Run { variant, untimed, timed }))? else {
            return Err(self.link.distrust(WRONG_KIND));
        };
        self.checked(runs.iter().map(|&(seconds, _)| seconds).collect(), timed)?;
        let mut on_device = runs.iter().flat_map(|(_, gpu)| [gpu.enqueue, gpu.upload, gpu.compute, gpu.download]);
        if on_device.any(|time| time.as_secs_f64() >= SECONDS.end) {
            return Err(self.link.distrust("a GPU's time that no run takes"));
        }
        self.link.note_success();
        Ok(runs)
    }

    fn times(&mut self, request: Request, count: usize) -> Result<Vec<f64>, Stop> {
        let (Reply::Done(times), _) = self.link.expect(&plain(request))? else {
            return Err(self.link.distrust(WRONG_KIND));
        };
        self.link.note_success();
        self.checked(times, count)
    }

    fn set_up_timed(&mut self, message: Arc<Message>) -> Result<f64, Stop> {
        let times = self.link.set_up(message)?;
        Ok(self.checked(times, 1)?[0])
    }

    fn checked(&mut self, times: Vec<f64>, count: usize) -> Result<Vec<f64>, Stop> {
        if times.len() != count {
            return Err(self.link.distrust(&format!("{} times in place of {count}", times.len())));
        }
        match times.iter().find(|seconds| !SECONDS.contains(seconds)) {
            Some(seconds) => Err(self.link.distrust(&format!("a time of {seconds:e} s, which no run takes"))),
            None => Ok(times),
        }
    }

    fn select(&mut self, brief: &Arc<Brief>) -> Result<(), Stop> {
        if !self.is_prepared {
            self.link.forget_setup(0);
            match self.link.set_up(plain(Request::Prepare { weight_bytes: self.weight_bytes })) {
                Err(Stop::Refused(reason)) => Err(Stop::Dropped(self.link.error(format!("cannot measure: {reason}")))),
                prepared => prepared,
            }?;
            self.is_prepared = true;
        }
        if !self.selected.as_ref().is_some_and(|selected| Arc::ptr_eq(selected, brief)) {
            self.selected = None;
            self.link.forget_setup(1);
            let (task, template) = (Box::new(brief.task.clone()), brief.template.to_owned());
            self.link.set_up(plain(Request::Select { task, template, template_version: brief.template_version }))?;
            self.selected = Some(Arc::clone(brief));
        }
        Ok(())
    }
}
