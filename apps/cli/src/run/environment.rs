//! The environment variables that carry our options.

use std::env;
use std::os::unix::fs::FileTypeExt;
use std::path::{self, PathBuf};
use std::process::Command;

use clap::ArgMatches;
use placewire::Transport;
use rustix::rand::{GetRandomFlags, getrandom};

use crate::failure::Result;
use crate::options::{self, EndpointOptions};

/// Open MPI takes variables with this prefix to the ranks on other hosts, and no others.
const TO_RANKS: &str = "OMPI_";

/// A wrong option is told here, once, and an earlier capture is emptied. A DPDK port and a pipe
/// are left for the program to open.
pub fn check_options(options: &EndpointOptions) -> Result<()> {
    let mut options = options.clone();
    options.pcap.take_if(|path| path.metadata().is_ok_and(|found| found.file_type().is_fifo()));
    if options.dpdk.take().is_some() {
        (options.transport, options.interface) = (Transport::Kernel, None);
    }
    options::open(options.builder().background(false)).map(drop)
}

/// Sets the variable of each option that the user gave to `run`, to the user's text.
pub fn pass_options(command: &mut Command, run: &clap::Command, matches: &ArgMatches) {
    let Some(matches) = matches.subcommand_matches("run") else { return };
    for option in run.get_arguments() {
        let id = option.get_id().as_str();
        let values = matches.get_raw(id).filter(|_| placewire_options::is_given(matches, id));
        if let (Some(name), Some(values)) = (option.get_env(), values) {
            let mut value = values.collect::<Vec<_>>().join(",".as_ref());
            // The program may change its directory.
            if id == "pcap"
                && let Some(file) = matches.get_one::<PathBuf>("pcap")
            {
                value = path::absolute(file).map_or(value, Into::into);
            }
            command.env(name, &value).env(format!("{TO_RANKS}{}", name.display()), value);
        }
    }
}

/// Names a directory for the library's stand-ins for /sys and /dev, which it makes if it needs it.
pub fn name_files(command: &mut Command) -> Result<PathBuf> {
    let mut random = [0; 16];
    getrandom(&mut random, GetRandomFlags::empty()).map_err(std::io::Error::from)?;
    let name = format!("placewire-{:032x}", u128::from_ne_bytes(random));
    let directory = path::absolute(env::temp_dir().join(name))?;
    command.env("PLACEWIRE_RUN_FILES", &directory);
    Ok(directory)
}

pub fn take_from_launcher(command: &mut Command) {
    for (name, value) in env::vars_os() {
        let ours = name.to_str().and_then(|name| name.strip_prefix(TO_RANKS));
        if let Some(name) = ours.filter(|name| name.starts_with("PLACEWIRE_")) {
            command.env(name, value);
        }
    }
}

/// Whether the program will find a transport other than `auto` in its variables.
pub fn names_a_transport(command: &Command) -> bool {
    let value = |name: &str| {
        let passed = command.get_envs().find(|passed| passed.0 == name).and_then(|passed| passed.1);
        let value = passed.map(Into::into).or_else(|| env::var_os(name)).unwrap_or_default();
        value.to_string_lossy().trim().to_owned()
    };
    value("PLACEWIRE_TRANSPORT").parse().is_ok_and(|named: Transport| named != Transport::Auto)
        || !value("PLACEWIRE_DPDK").is_empty()
}
