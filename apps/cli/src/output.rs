//! Lines for standard output and standard error. Neither panics when its reader has gone.

use std::fmt::Display;
use std::io::{self, Write};

use crate::failure::{Failure, Result};
use crate::progress;

/// Writes one line of results to standard output.
pub fn print(line: impl Display) -> Result<()> {
    io::stdout().write_all(printable(line).as_bytes()).map_err(failure)
}

/// Writes one line to standard error.
pub fn note(line: impl Display) {
    let _ = progress::make_way(|| io::stderr().write_all(printable(line).as_bytes()));
}

/// Writes one JSON value to standard output.
pub fn print_json(value: &serde_json::Value) -> Result<()> {
    writeln!(io::stdout(), "{}", json_text(value)).map_err(failure)
}

/// A reader that has seen enough, such as `head`, ends the command without a word.
pub fn failure(error: io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::new(""),
        _ => Failure::new(format_args!("cannot write to standard output: {error}")),
    }
}

/// Controls, and what breaks a line or turns the direction of the text.
pub fn drives_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// A line may quote a peer, who must not get to drive the terminal.
pub fn printable(line: impl Display) -> String {
    let mut text = String::new();
    for character in line.to_string().chars() {
        if drives_terminal(character) {
            text.extend(character.escape_default());
        } else {
            text.push(character);
        }
    }
    text + "\n"
}

/// JSON is read on terminals too, and serde_json escapes only the controls of ASCII below the space.
pub fn json_text(value: &serde_json::Value) -> String {
    let mut text = String::new();
    for character in value.to_string().chars() {
        if drives_terminal(character) {
            text += &format!("\\u{:04x}", u32::from(character));
        } else {
            text.push(character);
        }
    }
    text
}
