//! `placewire generate`: the manual pages and shell completions, for `make install`.

use std::path::{Path, PathBuf};
use std::{fs, io};

use clap::Command;
use clap_complete::{Shell, generate};

use crate::failure::{Failure, Result};

const COMPLETIONS: [(Shell, &str, &str); 3] = [
    (Shell::Bash, "bash-completion/completions", "placewire"),
    (Shell::Fish, "fish/vendor_completions.d", "placewire.fish"),
    (Shell::Zsh, "zsh/site-functions", "_placewire"),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// A directory such as /usr/local/share
    share: PathBuf,
}

pub fn run(Arguments { share }: &Arguments, program: &Command) -> Result<()> {
    write(share, visible(program))
        .map_err(|error| Failure::new(format_args!("cannot write to {}: {error}", share.display())))
}

fn write(share: &Path, mut program: Command) -> io::Result<()> {
    let pages = share.join("man/man1");
    fs::create_dir_all(&pages)?;
    clap_mangen::generate_to(program.clone(), pages)?;
    for (shell, directory, file) in COMPLETIONS {
        let mut script = Vec::new();
        generate(shell, &mut program, "placewire", &mut script);
        fs::create_dir_all(share.join(directory))?;
        fs::write(share.join(directory).join(file), script)?;
    }
    Ok(())
}

/// A copy without what is hidden, which completions would offer all the same.
fn visible(command: &Command) -> Command {
    Command::new(&*command.get_name().to_owned().leak())
        .about(command.get_about().cloned().unwrap_or_default())
        .version(command.get_version().map(|_| env!("CARGO_PKG_VERSION")))
        .args(command.get_arguments().filter(|argument| !argument.is_hide_set()))
        .subcommands(command.get_subcommands().filter(|sub| !sub.is_hide_set()).map(visible))
}
