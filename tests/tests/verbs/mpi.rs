//! Open MPI, with the launcher on one host and a rank on each.

use lab::{Bridge, Cluster, Command, Link, Output};

use crate::rig::*;

fn cluster(size: usize) -> (Cluster, Bridge) {
    let net = Bridge::new(Link::default());
    let mut nodes = vec![net.a.clone(), net.b.clone()];
    nodes.resize_with(size, || net.add_node());
    (Cluster::new(nodes), net)
}

fn mpirun(cluster: &Cluster, transport: &str, ranks_per_host: usize) -> Command {
    let command = cluster.mpirun(run(&cluster.nodes[0], transport), ranks_per_host);
    command.words("--mca mpi_yield_when_idle 1")
}

#[track_caller]
fn assert_ranks_moved(output: &Output, ranks: usize) {
    let moved = reports(output, "xdp");
    assert!(moved.len() == ranks && moved.iter().all(|rank| rank.0 > 0 && rank.1 > 0), "{output}");
    assert!(!output.stderr.contains("warning"), "{output}");
}

#[test]
fn netpipe_passes_its_integrity_check() {
    let (_turn, (cluster, _net)) = (alone(), cluster(2));
    let output = mpirun(&cluster, "xdp", 1).words("NPopenmpi -i -n 5 -u 1048576").succeed();
    let text = format!("{}{}", output.stdout, output.stderr);
    assert!(text.matches("Integrity check passed").count() > 30, "{output}");
    assert!(!text.contains("failed"), "{output}");
    assert_ranks_moved(&output, 2);
}

#[test]
fn three_ranks_pass_barriers_and_synchronous_sends_with_the_users_library_path() {
    let (_turn, (cluster, _net)) = (alone(), cluster(3));
    let mpirun = mpirun(&cluster, "xdp", 1).words("-x LD_LIBRARY_PATH=/opt/theirs");
    let output = mpirun.arg(compile("mpicc", "ranks", "")).succeed();
    let is_done = |line: &&str| line.contains("is done") && line.contains("/opt/theirs");
    assert_eq!(output.stdout.lines().filter(is_done).count(), 3, "{output}");
    assert_ranks_moved(&output, 3);
}

#[test]
fn local_ranks_share_memory_and_every_rank_bypasses_the_kernel_to_the_other_host() {
    let (_turn, (cluster, _net)) = (alone(), cluster(2));
    let output = mpirun(&cluster, "auto", 3).arg(compile("mpicc", "ranks", "")).succeed();
    assert_eq!(output.stdout.matches("is done").count(), 6, "{output}");
    let counts = ["packet", "shm", "kernel"].map(|transport| reports(&output, transport).len());
    assert_eq!(counts, [6, 6, 0], "{output}");
}

#[test]
fn a_job_on_one_host_keeps_its_own_shared_memory_unless_a_transport_is_named() {
    let (_turn, net) = (alone(), pair());
    let (cluster, ranks) = (Cluster::new([net.a.clone()]), compile("mpicc", "ranks", ""));
    let output = mpirun(&cluster, "auto", 4).arg(&ranks).succeed();
    assert_eq!(output.stdout.matches("is done").count(), 4, "{output}");
    assert_eq!(output.stderr.matches("keep Open MPI's own shared memory").count(), 1, "{output}");
    assert!(
        !output.stderr.contains("transport=") && !output.stderr.contains("warning"),
        "{output}"
    );

    let output = mpirun(&cluster, "shm", 4).arg(&ranks).succeed();
    assert_eq!(output.stdout.matches("is done").count(), 4, "{output}");
    assert_eq!(reports(&output, "shm").len(), 4, "{output}");
    assert!(!output.stderr.contains("own shared memory"), "{output}");
}
