//! `rtvm completions`.

use anyhow::Result;
use clap_complete::Shell;

use crate::terminal;

const EXAMPLES: &str = "\
Examples:
  rtvm completions bash > ~/.local/share/bash-completion/completions/rtvm
  rtvm completions zsh > ~/.zfunc/_rtvm
  rtvm completions fish > ~/.config/fish/completions/rtvm.fish

The folder must exist, and for zsh be in $fpath.";

/// Print a script that makes a shell complete subcommands and options
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    pub fn run(self) -> Result<()> {
        // The generator would offer hidden subcommands too.
        let whole = crate::definition();
        let visible = whole.get_subcommands().filter(|subcommand| !subcommand.is_hide_set()).cloned();
        let mut offered = clap::Command::new("rtvm").version(env!("CARGO_PKG_VERSION")).subcommands(visible);
        // Not straight to standard output: the generator panics if a write fails.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut offered, "rtvm", &mut script);
        terminal::result(String::from_utf8_lossy(&script))
    }
}
