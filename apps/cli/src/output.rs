//! Lines for standard output and standard error. Neither panics when its reader has gone.

use std::fmt::Display;
use std::io::{self, Write};

use crate::failure::{Failure, Result};

/// Writes one line of results to standard output.
pub fn print(line: impl Display) -> Result<()> {
    io::stdout().write_all(printable(line).as_bytes()).map_err(failure)
}

/// Writes one line to standard error.
pub fn note(line: impl Display) {
    let _ = io::stderr().write_all(printable(line).as_bytes());
}

/// Writes one JSON value to standard output.
pub fn print_json(value: &serde_json::Value) -> Result<()> {
    writeln!(io::stdout(), "{value}").map_err(failure)
}

/// A reader that has seen enough, such as `head`, ends the command without a word.
pub fn failure(error: io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::new(""),
        _ => Failure::new(format_args!("cannot write to standard output: {error}")),
    }
}

/// A line may quote a peer, who must not get to drive the terminal.
fn printable(line: impl Display) -> String {
    let mut text = String::new();
    for character in line.to_string().chars() {
        if character.is_control() {
            text.extend(character.escape_default());
        } else {
            text.push(character);
        }
    }
    text + "\n"
}
