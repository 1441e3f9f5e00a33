//! The `placewire` program.

mod demo;
mod failure;
mod generate;
mod info;
mod listening;
#[cfg(test)]
mod listing;
mod nfs;
mod options;
mod output;
mod perf;
mod ping;
mod progress;
mod run;
mod srp;
mod stat;
mod stop;
mod timing;
mod usage;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use placewire_options::{ignore_blank_variables, units};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::failure::Result;

/// RDMA on any Ethernet port, with no RDMA adapter and no kernel module.
#[derive(Parser)]
#[command(name = "placewire", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Show RDMA between two ends on this machine, and leave nothing behind
    Demo(demo::Arguments),
    /// Tell which transports work on each interface, and the cure for those that do not
    Info(info::Arguments),
    /// Check a peer with the protocol of rdma-core's rping
    Ping(ping::Arguments),
    /// Measure bandwidth, message rate or latency
    Perf(perf::Arguments),
    /// Run a program that is written for libibverbs, librdmacm, libfabric or MPI
    Run(run::Arguments),
    /// List what running placewire processes serve, and their connections
    Stat(stat::Arguments),
    /// Serve raw images or block devices as SRP disks
    Srp(srp::Arguments),
    /// Let NFS clients mount any NFS server over RDMA
    Nfs(nfs::Arguments),
    /// Write the manual pages and the shell completions
    #[command(hide = true)]
    Generate(generate::Arguments),
}

fn main() -> ExitCode {
    let Err(failure) = run() else { return ExitCode::SUCCESS };
    if !failure.cause.is_empty() {
        output::note(format_args!("placewire: {failure}"));
    }
    failure.status.into()
}

fn run() -> Result<()> {
    let matches = Arguments::command().mut_subcommands(ignore_blank_variables).try_get_matches();
    let parsed = matches.and_then(|matches| Ok((Arguments::from_arg_matches(&matches)?, matches)));
    let (command, matches) = match parsed {
        Ok((arguments, matches)) => (arguments.command, matches),
        Err(error) => return usage::explain(&error),
    };
    // A program that `run` starts gets the limits that it would have had without us.
    if !matches!(command, Command::Run(_)) {
        raise_open_files_limit();
    }
    match command {
        Command::Demo(arguments) => demo::run(&arguments),
        Command::Info(arguments) => info::run(&arguments),
        Command::Ping(arguments) => ping::run(&arguments),
        Command::Perf(arguments) => perf::run(&arguments),
        Command::Run(arguments) => run::run(&arguments, &matches),
        Command::Stat(arguments) => stat::run(&arguments),
        Command::Srp(arguments) => srp::run(&arguments),
        Command::Nfs(arguments) => nfs::run(&arguments),
        Command::Generate(arguments) => generate::run(&arguments, &Arguments::command()),
    }
}

/// Each outgoing connection holds a descriptor, and the usual soft limit is 1,024.
fn raise_open_files_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If it fails, the connection that meets the limit says so.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
