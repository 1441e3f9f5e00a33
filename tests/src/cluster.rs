//! Hosts for Open MPI: the launcher runs on the first, and reaches the others without ssh.

use std::fs;
use std::path::Path;
use std::time::Duration;

use tempfile::TempDir;

use crate::{Command, Node};

const REMOTE_SHELL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/remote-shell.sh");
const MAKE_CAVITY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/make-cavity.sh");

/// Nodes that share a working directory.
pub struct Cluster {
    /// The launcher's is the first.
    pub nodes: Vec<Node>,
    directory: TempDir,
}

impl Cluster {
    /// The nodes have to reach each other.
    pub fn new(nodes: impl Into<Vec<Node>>) -> Self {
        Self { nodes: nodes.into(), directory: TempDir::new().expect("a temporary directory") }
    }

    /// Where the ranks run.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Makes a case for two ranks of OpenFOAM's `icoFoam`, with so many cells along a side.
    pub fn make_cavity(&self, name: &str, cells: u32, steps: u32) {
        let maker = self.nodes[0].command(MAKE_CAVITY).arg(self.directory().join(name));
        maker.words(&format!("{cells} {steps}")).timeout(Duration::from_secs(600)).succeed();
    }

    /// The velocity and the pressure that the ranks have written for that case.
    pub fn cavity_fields(&self, name: &str) -> Vec<u8> {
        let of_part = |part: &str| {
            let entries = fs::read_dir(self.directory().join(name).join(part)).expect("a part");
            let mut steps = entries.flatten().map(|entry| entry.path());
            let last = steps.find(|step| step.join("phi").exists()).expect("the last time step");
            ["U", "p"].map(|field| fs::read(last.join(field)).expect("a field")).concat()
        };
        let fields = ["processor0", "processor1"].map(of_part).concat();
        assert!(fields.len() > 20_000, "the fields are uniform");
        fields
    }

    fn each(&self, text: impl Fn(&Node) -> String) -> Vec<String> {
        self.nodes.iter().map(text).collect()
    }

    fn hosts(&self) -> String {
        self.each(|node| format!("{}={}", node.v4, node.path())).join(" ")
    }

    fn with_hosts(&self, wrapper: Command) -> Command {
        wrapper.env("LAB_HOSTS", self.hosts()).env("TMPDIR", self.directory())
    }

    /// Lines for a shell, after which a plain `mpirun` needs none of the flags of [`Cluster::mpirun`].
    pub fn as_exports(&self) -> String {
        let (hosts, directory) = (self.hosts(), self.directory().display());
        format!(
            "\nexport LAB_HOSTS='{hosts}' TMPDIR='{directory}' OMPI_MCA_plm_rsh_agent='{REMOTE_SHELL}'
            export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_plm_rsh_no_tree_spawn=1
            export OMPI_MCA_hwloc_base_binding_policy=none OMPI_MCA_orte_leave_session_attached=1"
        )
    }

    /// As [`Cluster::mpirun`], for MPICH with one rank a host.
    pub fn hydra(&self, wrapper: Command) -> Command {
        self.with_hosts(wrapper)
            .words(&format!("mpirun.mpich -localhost {} -launcher rsh", self.nodes[0].v4))
            .args(["-launcher-exec", REMOTE_SHELL])
            .args(["-hosts", &self.each(|node| node.v4.to_string()).join(",")])
    }

    /// Adds `mpirun` to a command of the first node, such as `placewire run --` or `env`. The
    /// flags are those that any job needs in the lab, and none is there for placewire.
    pub fn mpirun(&self, wrapper: Command, ranks_per_host: usize) -> Command {
        self.with_hosts(wrapper)
            .current_dir(self.directory())
            .words("mpirun --allow-run-as-root --bind-to none --leave-session-attached")
            .words("--mca plm_rsh_no_tree_spawn 1")
            .args(["--mca", "plm_rsh_agent", REMOTE_SHELL])
            .args(["--host", &self.each(|node| format!("{}:{ranks_per_host}", node.v4)).join(",")])
    }
}
