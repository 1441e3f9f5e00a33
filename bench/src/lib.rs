//! placewire, the raw links and the peers, measured in turns: what `make bench` runs.
//!
//! A module of `programs` runs one program and reads its output. A module of `groups` says which
//! measurements to compare, and with what target.

mod cpu;
mod error;
mod format;
mod groups;
mod options;
mod plan;
mod programs;
mod report;
mod rig;
mod rounds;
mod sample;
mod statistics;

pub use error::Result;
pub use options::Options;

/// Measures what `options` asks for, and writes the reports. A missed target or goal is no
/// error, but a measurement that fails is.
pub fn run(options: &Options) -> Result<()> {
    let mut plan = groups::everything().select(&options.rows)?;
    if options.quick && options.rows.is_empty() {
        plan = plan.essentials();
    }
    if options.list {
        plan.names().for_each(|name| println!("{name}"));
        return Ok(());
    }
    let rig = rig::Rig::new(options)?;
    let setup = report::Setup::describe(options, &rig);
    let warn = || setup.warning().into_iter().for_each(|warning| eprintln!("{warning}"));
    warn();
    let mut results =
        rounds::Results::new(&plan, options.rounds, options.seconds, options.is_full_run());
    report::write(options.out(), &setup, &plan, &results)?;
    for round in 0..options.rounds {
        results.run_round(&rig, round);
        // An interrupted run keeps its finished rounds.
        report::write(options.out(), &setup, &plan, &results)?;
    }
    println!("{}", report::summary(&plan, &results));
    println!("{}", report::tally(&plan, &results));
    warn();
    eprintln!("The report is {}", options.out().join(report::MARKDOWN).display());
    results.check()
}
