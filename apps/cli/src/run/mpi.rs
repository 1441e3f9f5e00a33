//! The environment variables that steer Open MPI and libfabric.

use std::env;
use std::path::Path;
use std::process::Command;

use crate::output::note;

const PML: &str = "OMPI_MCA_pml";

/// It means `cm` to Open MPI, and tells a rank's `run` that the user has chosen nothing.
const OUR_PML: &str = "cm,cm";

/// Each holds only where the user has set nothing else.
const DEFAULTS: [(&str, &str); 7] = [
    // With the provider named, a job that cannot use RDMA fails, and does not fall back to TCP.
    (PML, OUR_PML),
    ("OMPI_MCA_mtl", "ofi"),
    ("OMPI_MCA_mtl_ofi_provider_include", "verbs;ofi_rxm"),
    ("OMPI_MCA_mtl_ofi_tag_mode", "ofi_tag_1"),
    ("OMPI_MCA_btl", "^openib,ofi"),
    ("OMPI_MCA_osc", "^ucx"),
    // Registering pins nothing and costs little, and the cache would hook our calls to `munmap`.
    ("FI_MR_CACHE_MAX_COUNT", "0"),
];

/// libfabric makes 2,048 buffers of this size resident, and 16 KiB for each expected peer. More peers
/// than this only share the room for work in flight. It rejects a peer whose buffers differ, so these
/// are only for the ranks of a job, which all get them.
const RANK_DEFAULTS: [(&str, &str); 2] =
    [("FI_OFI_RXM_BUFFER_SIZE", "8192"), ("FI_UNIVERSE_SIZE", "64")];

pub fn set_defaults(command: &mut Command, is_rank: bool) {
    let defaults = DEFAULTS.into_iter().chain(RANK_DEFAULTS.into_iter().filter(|_| is_rank));
    command.envs(defaults.filter(|default| env::var_os(default.0).is_none()));
}

/// Has Open MPI start each rank under `placewire run --rank`, which it expects at the same path
/// on every host. Unlike a list of variables, that works beside the user's own `-x`.
pub fn start_ranks_through(command: &mut Command, this: &Path) {
    // The agent is split at spaces. If our path has any, the search path has to find us.
    let this = this.to_str().filter(|path| !path.contains(' ')).unwrap_or("placewire");
    // For Open MPI 4, and for 5.
    for agent in ["OMPI_MCA_orte_fork_agent", "PRTE_MCA_odls_base_exec_agent"] {
        let theirs = env::var(agent).unwrap_or_default();
        command.env(agent, format!("{this} run --rank -- {theirs}").trim_end());
    }
}

/// Leaves a job that is all on one host to Open MPI's own shared memory, which no RDMA can beat.
/// True if the program is a rank of such a job. A job that it spawns inherits the choice.
pub fn choose_pml(command: &mut Command, names_a_transport: bool) -> bool {
    let [Ok(rank), Ok(size), Ok(local_size)] =
        ["RANK", "SIZE", "LOCAL_SIZE"].map(|name| env::var(format!("OMPI_COMM_WORLD_{name}")))
    else {
        return false;
    };
    if env::var_os(PML).is_some_and(|pml| pml != OUR_PML) {
        return false;
    }
    let keeps_own = size == local_size && !names_a_transport;
    command.env(PML, if keeps_own { "ob1" } else { "cm" });
    if keeps_own && rank == "0" {
        note(
            "placewire: all ranks are on this host, so they keep Open MPI's own shared memory; \
             for RDMA, give `run` a transport, such as --transport shm",
        );
    }
    keeps_own
}
