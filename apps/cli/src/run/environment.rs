//! The environment variables that carry our options, and that steer Open MPI and libfabric.

use std::env;
use std::path::Path;
use std::process::Command;

use crate::failure::Result;
use crate::options::EndpointOptions;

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

pub fn pass_options(command: &mut Command, options: &EndpointOptions, report: bool) -> Result<()> {
    fn text(value: impl ToString) -> Option<String> {
        Some(value.to_string())
    }
    let switch = |is_on: bool| text(u8::from(is_on));
    let EndpointOptions {
        transport,
        interface,
        allow,
        no_crc,
        markers,
        mpa_revision,
        timeout,
        busy_poll,
        dpdk,
        address,
        gateway,
        mtu,
    } = options;
    // A wrong option is told here, once. A DPDK port is left for the program to open.
    if dpdk.is_none() {
        options.open(|builder| builder.background(false))?;
    }
    let subnets: Vec<_> = allow.iter().map(ToString::to_string).collect();
    let variables = [
        ("TRANSPORT", text(transport)),
        ("INTERFACE", interface.clone()),
        ("ALLOW", (!subnets.is_empty()).then(|| subnets.join(","))),
        ("NO_CRC", switch(*no_crc)),
        ("MARKERS", switch(*markers)),
        ("MPA_REVISION", text(mpa_revision)),
        ("TIMEOUT", text(timeout.as_secs_f64())),
        ("BUSY_POLL", switch(*busy_poll)),
        ("DPDK", dpdk.clone()),
        ("ADDRESS", address.and_then(text)),
        ("GATEWAY", gateway.and_then(text)),
        ("MTU", mtu.and_then(text)),
        ("REPORT", switch(report)),
    ];
    for (name, value) in variables {
        if let Some(value) = value {
            command.env(format!("PLACEWIRE_{name}"), &value);
            command.env(format!("{TO_RANKS}PLACEWIRE_{name}"), value);
        }
    }
    Ok(())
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
