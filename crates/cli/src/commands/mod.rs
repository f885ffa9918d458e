//! The subcommands, one a file.

pub mod bench;
mod check;
mod compile;
mod completions;
mod db;
mod devices;
mod inspect;
mod run;
mod tune;

#[derive(clap::Subcommand)]
pub enum Command {
    Inspect(inspect::Inspect),
    Tune(tune::Tune),
    Compile(compile::Compile),
    Run(run::Run),
    Check(check::Check),
    Bench(Box<bench::Bench>),
    Db(db::Db),
    /// List the devices that models can run on here
    #[command(after_help = "Examples:\n  rtvm devices\n\nIts first column holds the names that --target takes.")]
    Devices,
    /// Run candidates and models, spoken to over standard input and output; `tune` or a --runner command starts it
    #[command(after_help = "Examples:\n  rtvm tune resnet18.onnx --runner 'ssh board rtvm worker'")]
    Worker,
    Completions(completions::Completions),
    /// rtvm in a process of its own, for `bench`
    #[command(hide = true)]
    BenchTwin(bench::twin::Twin),
}

impl Command {
    pub fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Inspect(command) => command.run(),
            Self::Tune(command) => command.run(),
            Self::Compile(command) => command.run(),
            Self::Run(command) => command.run(),
            Self::Check(command) => command.run(),
            Self::Bench(command) => command.run(),
            Self::Db(command) => command.run(),
            Self::Devices => devices::run(),
            Self::Worker => crate::runners::serve(),
            Self::Completions(command) => command.run(),
            Self::BenchTwin(command) => command.run(),
        }
    }
}
