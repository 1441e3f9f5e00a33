//! Whole MPI applications, which take minutes. `make test-applications` runs them.

use std::fs;
use std::time::Duration;

use lab::{Bridge, Cluster, Command, Link, Output, placewire};

const OVER_TCP: &str = "--mca pml ob1 --mca btl tcp,self";

fn cluster(net: &Bridge, size: usize) -> Cluster {
    let mut nodes = vec![net.a.clone(), net.b.clone()];
    nodes.resize_with(size, || net.add_node());
    Cluster::new(nodes)
}

fn mpirun(cluster: &Cluster, wrapper: Command) -> Command {
    let wrapper = wrapper.env("XDG_CACHE_HOME", cluster.directory());
    let command = cluster.mpirun(wrapper.timeout(Duration::from_secs(1800)), 1);
    let is_crowded =
        cluster.nodes.len() > std::thread::available_parallelism().map_or(1, Into::into);
    command.words(&format!("--mca mpi_yield_when_idle {}", u8::from(is_crowded)))
}

fn over_xdp(cluster: &Cluster) -> Command {
    let run = cluster.nodes[0].command(placewire());
    mpirun(cluster, run.words("run --report --timeout 60 --transport xdp --"))
}

#[track_caller]
fn assert_all_ranks_moved(output: &Output, cluster: &Cluster) {
    let has_moved = |line: &&str| line.contains("transport=xdp") && !line.contains("=0");
    assert_eq!(output.stderr.lines().filter(has_moved).count(), cluster.nodes.len(), "{output}");
}

#[test]
fn hpcc_passes_its_checks_on_four_ranks() {
    let net = Bridge::new(Link::default());
    let cluster = cluster(&net, 4);
    let file = |name| cluster.directory().join(name);
    // With no input file it takes a problem far too large, so this is Debian's with a small one.
    let input = fs::read_to_string("/usr/share/doc/hpcc/examples/_hpccinf.txt");
    let input =
        input.expect("the example of the hpcc package").replace("1000         Ns", "256 Ns");
    fs::write(file("hpccinf.txt"), input).expect("writing the input");
    let output = over_xdp(&cluster).arg("hpcc").succeed();
    let results = fs::read_to_string(file("hpccoutf.txt")).expect("hpcc's results");
    for line in ["Success=1", "CommWorldProcs=4", "MPIRandomAccess_Errors=0"] {
        assert!(results.lines().any(|found| found == line), "no {line}: {results}");
    }
    assert!(results.contains("PASSED") && !results.contains("FAILED"), "{results}");
    assert_all_ranks_moved(&output, &cluster);
}

#[test]
fn openfoam_gives_the_same_flow_as_over_tcp() {
    let net = Bridge::new(Link::default());
    let cluster = cluster(&net, 2);
    let solve = |name: &str, mpirun: Command| {
        cluster.make_cavity(name, 48, 20);
        let solver = mpirun.words("-x WM_PROJECT_DIR=/usr/share/openfoam icoFoam -parallel -case");
        (solver.arg(name).succeed(), cluster.cavity_fields(name))
    };
    let (output, ours) = solve("xdp", over_xdp(&cluster));
    let (_, theirs) = solve("tcp", mpirun(&cluster, net.a.command("env")).words(OVER_TCP));
    assert!(ours == theirs, "the fields differ");
    assert_all_ranks_moved(&output, &cluster);
}
