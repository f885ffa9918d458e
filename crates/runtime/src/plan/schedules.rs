//! Where a task's schedule comes from.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::StdRng;
use rtvm_ir::Task;
use rtvm_kernels::{Lowered, Schedule, Space};
use rtvm_kir::Target;
use serde::{Deserialize, Serialize};

use super::lineage::{Ancestor, Heir, Lineage};
use super::{Scheduled, argument_sizes, scratch_bytes, workspace_bytes};
use crate::error::Size;
use crate::memory::Code;
use crate::module::Decisions;
use crate::{Device, Hardware, Notice, Result};

/// How many schedules are drawn in search of one that needs less workspace than the default.
const FRUGAL_DRAWS: usize = 200;

/// What a schedule is wanted for.
pub struct Query<'a> {
    pub hardware: &'a Hardware,
    pub task_key: &'a str,
    pub template: &'a str,
    pub version: u32,
}

/// A store of schedules. What it gives is validated before it is used.
pub trait Schedules: Send + Sync {
    /// For `inspect` and for notices.
    fn name(&self) -> &str;

    fn find(&self, query: &Query) -> Option<Schedule>;
}

/// By task key.
impl Schedules for BTreeMap<String, Schedule> {
    fn name(&self) -> &str {
        "the given schedules"
    }

    fn find(&self, query: &Query) -> Option<Schedule> {
        self.get(query.task_key).cloned()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// The analytic model.
    Default,
    /// The [`Schedules`] of this name.
    Found(String),
    /// What the [`Schedules`] of this name had for the same part of the graph at other shapes, fitted to these.
    Fitted(String),
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Default => f.pad("default"),
            Self::Found(name) => f.pad(name),
            Self::Fitted(name) => f.pad(&format!("{name}, fitted")),
        }
    }
}

pub struct Chooser<'a> {
    /// A module's, made for the target's own device.
    pub decisions: Option<&'a Decisions>,
    pub sources: &'a [Arc<dyn Schedules>],
    pub workspace: usize,
}

pub struct Chosen {
    pub scheduled: Scheduled,
    /// The schedule, as later plans may inherit it.
    pub ancestor: Ancestor,
    /// False if it is only a near ancestor's, fitted.
    pub is_new: bool,
    /// One for each stored schedule that was not valid.
    pub notices: Vec<Notice>,
}

type Built = (Schedule, Source, Lowered);

impl Chooser<'_> {
    /// The task under the first valid schedule that is stored for it, else under an inherited one, else the default.
    pub fn choose(&self, task: &Task, hardware: &Hardware, lineage: Option<&Lineage>) -> Result<Chosen, String> {
        let space = Space::of(task, &hardware.target).map_err(|invalid| invalid.0)?;
        let (key, limited) =
            (task.key(), Limited { space: &space, target: &hardware.target, workspace: self.workspace });
        let (mut notices, mut is_new) = (Vec::new(), true);
        let mut set_aside = |source: &str, reason| {
            notices.push(Notice::StaleSchedule { task: task.label(), source: source.to_owned(), reason });
        };
        let inherited = || {
            let Heir { schedule, source, is_near } = lineage?.heir(task, &space)?;
            limited.build(schedule, source).ok().inspect(|_| is_new = !is_near)
        };
        let chosen = self.stored(&key, hardware, &limited, &mut set_aside).or_else(inherited);
        let (schedule, source, lowered) = chosen.map_or_else(|| limited.default(), Ok)?;
        let code = match &hardware.target {
            Target::Cpu(cpu) if hardware.present => {
                Code::compile(&lowered.stages, cpu).map_err(|error| error.to_string())?
            }
            _ => Vec::new(),
        };
        let ancestor = Ancestor::new(task, &space, schedule.clone(), source.clone());
        let scheduled = Scheduled {
            task: task.clone(),
            key,
            device: hardware.device(),
            template: space.template(),
            version: space.version(),
            schedule,
            source,
            target: hardware.target.clone(),
            sizes: argument_sizes(&lowered)?,
            items: lowered.stages.iter().map(|stage| stage.items).collect(),
            scratch: if hardware.device() == Device::Cpu { scratch_bytes(&lowered.stages) } else { 0 },
            buffers: lowered.buffers,
            code,
        };
        Ok(Chosen { scheduled, ancestor, is_new, notices })
    }

    /// The schedule that [`Chooser::choose`] gives with no lineage; a default one only `with_default`.
    pub fn ancestor(&self, task: &Task, hardware: &Hardware, with_default: bool) -> Option<Ancestor> {
        let space = Space::of(task, &hardware.target).ok()?;
        let limited = Limited { space: &space, target: &hardware.target, workspace: self.workspace };
        let stored = self.stored(&task.key(), hardware, &limited, &mut |_, _| {});
        let (schedule, source, _) = stored.or_else(|| with_default.then(|| limited.default().ok())?)?;
        Some(Ancestor::new(task, &space, schedule, source))
    }

    fn stored(
        &self,
        key: &str,
        hardware: &Hardware,
        limited: &Limited,
        set_aside: &mut dyn FnMut(&str, String),
    ) -> Option<Built> {
        let (template, version) = (limited.space.template(), limited.space.version());
        let decisions = self.decisions.filter(|decisions| decisions.target == hardware.portable_name());
        let decided = decisions.and_then(|decisions| decisions.tasks.get(key)).and_then(|decision| {
            let built = if (&*decision.template, decision.version) == (template, version) {
                limited.build(decision.schedule.clone(), decision.source.clone())
            } else {
                Err(format!(
                    "it is for {} {}, and the template is now {template} {version}",
                    decision.template, decision.version
                ))
            };
            let file = decisions.and_then(|decisions| decisions.file.as_deref());
            built.map_err(|reason| set_aside(file.unwrap_or("the module"), reason)).ok()
        });
        let query = Query { hardware, task_key: key, template, version };
        let stored = |source: &Arc<dyn Schedules>| {
            let built = limited.build(source.find(&query)?, Source::Found(source.name().to_owned()));
            built.map_err(|reason| set_aside(source.name(), reason)).ok()
        };
        decided.or_else(|| self.sources.iter().find_map(stored))
    }
}

/// Builds the schedules of a space that keep within a workspace limit.
struct Limited<'a> {
    space: &'a Space,
    target: &'a Target,
    workspace: usize,
}

impl Limited<'_> {
    fn build(&self, schedule: Schedule, source: Source) -> Result<Built, String> {
        let lowered = self.space.build(&schedule).map_err(|invalid| invalid.0)?;
        match workspace_bytes(&lowered, self.target) {
            needed if needed > self.workspace => {
                Err(format!("it needs {} of workspace, and --workspace allows {}", Size(needed), Size(self.workspace)))
            }
            _ => Ok((schedule, source, lowered)),
        }
    }

    /// The analytic default, or failing that the most promising of a seeded draw that fits in the workspace.
    fn default(&self) -> Result<Built, String> {
        let (space, default) = (self.space, self.space.default_schedule());
        let needs_no_measuring = |schedule: &Schedule| {
            schedule.iter().all(|(knob, value)| !space.is_left_to_tuner(knob) || default[knob] == *value)
        };
        self.build(default.clone(), Source::Default).or_else(|reason| {
            let mut random = StdRng::seed_from_u64(0);
            let drawn =
                (0..FRUGAL_DRAWS).map(|_| space.random_schedule(&mut random)).chain(space.default_of_each_algorithm());
            let estimated = |schedule| Some((space.estimate(&schedule).ok()?.seconds, schedule));
            let mut drawn: Vec<_> = drawn.filter(needs_no_measuring).filter_map(estimated).collect();
            drawn.sort_by(|a, b| a.0.total_cmp(&b.0));
            drawn.into_iter().find_map(|(_, schedule)| self.build(schedule, Source::Default).ok()).ok_or(reason)
        })
    }
}
