//! `placewire run`: starts a program on the stand-in for libibverbs and librdmacm.

mod environment;
mod library;
mod mpi;

use std::ffi::{OsString, c_int};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Command, ExitStatus};

use clap::Args;
use placewire_options::DeviceOptions;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, getppid, kill_process, set_parent_process_death_signal};
use signal_hook::consts::{SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use crate::failure::{Failure, Result};
use crate::options::EndpointOptions;
use crate::output::note;
use crate::units;

const PASSED_ON: [c_int; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM];

/// The exit status where `--check` has reported on a program that succeeded.
const MISUSE: i32 = 3;

#[derive(clap::Args)]
pub struct Arguments {
    /// Have each process tell its transport and the bytes that it moved, as it exits
    #[arg(long, env = "PLACEWIRE_REPORT", value_parser = units::switch)]
    report: bool,

    /// Start one rank for Open MPI, with the options of the `run` that started its launcher
    #[arg(long, hide = true)]
    rank: bool,

    /// Become the program, which is to die with this parent
    #[arg(long, hide = true)]
    child_of: Option<i32>,

    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    program: Vec<OsString>,

    #[command(flatten)]
    device: DeviceOptions,

    #[command(flatten)]
    options: EndpointOptions,
}

/// Ends the process as the program ends, unless the program cannot be started.
pub fn run(arguments: &Arguments, matches: &clap::ArgMatches) -> Result<()> {
    if let Some(parent) = arguments.child_of {
        become_program(parent, &arguments.program);
    }
    let this = std::env::current_exe()?;
    let mut command = Command::new(&this);
    command.args(["run", "--child-of", &process::id().to_string(), "--"]).args(&arguments.program);
    library::select(&mut command, &this)?;
    if arguments.rank {
        environment::take_from_launcher(&mut command);
    } else {
        environment::check_options(&arguments.options)?;
        let run = Arguments::augment_args(clap::Command::new("run"));
        environment::pass_options(&mut command, &run, matches);
        mpi::start_ranks_through(&mut command, &this);
    }
    mpi::set_defaults(&mut command, arguments.rank);
    let names_a_transport = environment::names_a_transport(&command);
    let needs_no_rdma = mpi::choose_pml(&mut command, names_a_transport);

    // Each process adds a word to this file when it first connects, and another if it then exits
    // with no byte moved, or misuses a call. It has no name, so nothing is left of it however we end.
    let record = File::from(memfd_create("placewire-run", MemfdFlags::CLOEXEC)?);
    let path = format!("/proc/{}/fd/{}", process::id(), record.as_raw_fd());
    let files = environment::name_files(&mut command)?;
    let status = supervise(command.env("PLACEWIRE_RUN_RECORD", path))?;
    let _ = fs::remove_dir_all(files);
    let words = io::read_to_string(record).unwrap_or_default();
    let count = |word| words.lines().filter(|line| *line == word).count();
    let never_ran = matches!(status.code(), Some(126 | 127));
    if count("connected") == count("idle") && count("launcher") == 0 && !never_ran && !needs_no_rdma
    {
        let name = arguments.program[0].display();
        note(format_args!("placewire: warning: {name} moved nothing over RDMA"));
    }
    if status.success() && count("misuse") > 0 {
        process::exit(MISUSE);
    }
    end_as(status)
}

/// A second start of this binary can ask to die with the first, which then needs no unsafe code
/// between `fork` and `exec`. So `kill -9` of `run` reaches the program too.
fn become_program(parent: i32, program: &[OsString]) -> ! {
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    if getppid() != Pid::from_raw(parent) {
        process::exit(1);
    }
    let error = Command::new(&program[0]).args(&program[1..]).exec();
    note(format_args!("placewire: cannot run {}: {error}", program[0].display()));
    process::exit(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
}

/// Those that `nohup` or a shell has us ignore. The program inherits that, unless we catch them.
fn ignored_signals() -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok()).unwrap_or(0)
}

fn supervise(command: &mut Command) -> Result<ExitStatus> {
    let ignored = ignored_signals();
    let caught = PASSED_ON.into_iter().filter(|signal| ignored >> (signal - 1) & 1 == 0);
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(caught.chain([SIGCHLD]))?;
    let mut child =
        command.spawn().map_err(|error| Failure::new(format_args!("cannot start: {error}")))?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        for info in signals.wait() {
            // The terminal's keys signal the whole group, and a second Ctrl-C means more to mpirun.
            let is_key =
                info.si_code == libc::SI_KERNEL && matches!(info.si_signo, SIGINT | SIGQUIT);
            if let Some(signal) = Signal::from_named_raw(info.si_signo)
                && signal != Signal::CHILD
                && !is_key
            {
                // A program that has changed its user refuses it, and we still wait for its end.
                if let Err(error) = kill_process(Pid::from_child(&child), signal) {
                    note(format_args!("placewire: cannot pass a signal on: {error}"));
                }
            }
        }
    }
}

fn end_as(status: ExitStatus) -> ! {
    let Some(signal) = status.signal() else { process::exit(status.code().unwrap_or(1)) };
    // The program has left its core, and ours would take the place of it.
    let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
    let _ = signal_hook::low_level::emulate_default_handler(signal);
    process::exit(128 + signal)
}
