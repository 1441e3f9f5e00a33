//! The environment variables that carry our options, and that steer Open MPI and libfabric.

use std::env;
use std::os::unix::fs::FileTypeExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use clap::ArgMatches;
use placewire::Transport;

use crate::failure::Result;
use crate::options::{self, EndpointOptions};

/// Open MPI takes variables with this prefix to the ranks on other hosts, and no others.
const TO_RANKS: &str = "OMPI_";

/// Each holds only where the user has set nothing else.
const DEFAULTS: [(&str, &str); 7] = [
    // With the provider named, a job that cannot use RDMA fails, and does not fall back to TCP.
    ("OMPI_MCA_pml", "cm"),
    ("OMPI_MCA_mtl", "ofi"),
    ("OMPI_MCA_mtl_ofi_provider_include", "verbs;ofi_rxm"),
    ("OMPI_MCA_mtl_ofi_tag_mode", "ofi_tag_1"),
    ("OMPI_MCA_btl", "^openib,ofi"),
    ("OMPI_MCA_osc", "^ucx"),
    // Registering pins nothing and costs little, and the cache would hook our calls to `munmap`.
    ("FI_MR_CACHE_MAX_COUNT", "0"),
];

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

/// Has Open MPI start each rank under `placewire run --rank`, which it expects at the same path
/// on every host. Unlike a list of variables, that works beside the user's own `-x`.
pub fn steer_mpi(command: &mut Command, this: &Path) {
    const AGENT: &str = "OMPI_MCA_orte_fork_agent";
    set_defaults(command);
    // The agent is split at spaces. If our path has any, the search path has to find us.
    let this = this.to_str().filter(|path| !path.contains(' ')).unwrap_or("placewire");
    let theirs = env::var(AGENT).unwrap_or_default();
    command.env(AGENT, format!("{this} run --rank -- {theirs}").trim_end());
}

pub fn take_from_launcher(command: &mut Command) {
    set_defaults(command);
    for (name, value) in env::vars_os() {
        let ours = name.to_str().and_then(|name| name.strip_prefix(TO_RANKS));
        if let Some(name) = ours.filter(|name| name.starts_with("PLACEWIRE_")) {
            command.env(name, value);
        }
    }
}

fn set_defaults(command: &mut Command) {
    command.envs(DEFAULTS.into_iter().filter(|default| env::var_os(default.0).is_none()));
}
