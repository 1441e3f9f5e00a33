//! The program behind `make bench`.

use std::process::ExitCode;

use clap::Parser;
use placewire_bench::{Options, run};

fn main() -> ExitCode {
    let Err(error) = run(&Options::parse()) else { return ExitCode::SUCCESS };
    eprintln!("placewire-bench: {error}");
    ExitCode::FAILURE
}
