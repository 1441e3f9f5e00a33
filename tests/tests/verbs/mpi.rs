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
fn every_rank_of_a_host_is_bypassed() {
    let (_turn, (cluster, _net)) = (alone(), cluster(2));
    let output = mpirun(&cluster, "auto", 2).arg(compile("mpicc", "ranks", "")).succeed();
    assert_eq!(output.stdout.matches("is done").count(), 4, "{output}");
    assert_eq!(reports(&output, "packet").len(), 4, "{output}");
}
