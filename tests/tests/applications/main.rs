//! Whole applications, which take minutes or come from other registries than Debian's. `make test-applications` runs them.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use lab::{Bridge, Cluster, Command, Host, Link, Output, Pair, placewire};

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

/// Runs an installer with the machine's own network, unless its work is there. `{}` is the prefix.
fn install(name: &str, proof: &str, installer: &str) -> PathBuf {
    let prefix = std::env::temp_dir().join(format!("placewire-{name}"));
    if !prefix.join(proof).exists() {
        let line = installer.replace("{}", &prefix.to_string_lossy());
        let status = std::process::Command::new("sh").args(["-c", &line]).status();
        assert!(status.expect("a shell").success(), "failed: {line}");
    }
    prefix
}

/// A copy of the program that `nobody` can reach.
fn for_anyone(directory: &Path) -> PathBuf {
    let script = r#"chmod 755 "$0"; install -t "$0" "$1" "$2""#;
    let files = [directory.into(), placewire(), lab::built("libplacewire_verbs.so")];
    Host::new().command("sh").args(["-ec", script]).args(files).succeed();
    directory.join("placewire")
}

#[test]
fn open_mpi_5_runs_on_a_current_libfabric() {
    let installer = "micromamba create -y -q -p {} -c conda-forge openmpi=5 libfabric=2";
    let prefix = install("open-mpi-5", "bin/prterun", installer);
    let (net, copy) = (Bridge::new(Link::default()), tempfile::tempdir().expect("a directory"));
    let (program, ranks) = (for_anyone(copy.path()), copy.path().join("ranks"));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/verbs/programs/ranks.c");
    let compiler = net.a.command(prefix.join("bin/mpicc")).env("OMPI_CC", "cc");
    compiler.arg(source).arg("-o").arg(&ranks).succeed();
    let path = format!("{}/bin:{}", prefix.display(), std::env::var("PATH").expect("a path"));
    for (hosts, options, transport) in [(2, "", "packet"), (1, "--transport shm", "shm")] {
        let cluster = Cluster::new(
            [net.a.clone(), net.b.clone()].into_iter().take(hosts).collect::<Vec<_>>(),
        );
        let run =
            net.a.command(&program).words(&format!("run --report {options} --")).env("PATH", &path);
        let job = cluster.mpirun(run.env("XDG_CACHE_HOME", cluster.directory()), 2 / hosts);
        let output = job.words("--oversubscribe").arg(&ranks).succeed();
        assert_eq!(output.stdout.matches("is done").count(), 2, "{output}");
        let has_moved =
            |line: &&str| line.contains(&format!("={transport} ")) && !line.contains("=0");
        assert_eq!(output.stderr.lines().filter(has_moved).count(), 2, "{output}");
    }
}

/// Its example posts and polls by the extended calls alone.
#[test]
fn a_program_on_the_sideway_crate_runs_unmodified() {
    let installer =
        "cargo install --quiet --debug --root {} --example rc_pingpong_split sideway@0.4.3";
    let example =
        install("sideway", "bin/rc_pingpong_split", installer).join("bin/rc_pingpong_split");
    let (net, lone, copy) =
        (Pair::new(Link::default()), Host::new(), tempfile::tempdir().expect("a directory"));
    let program = for_anyone(copy.path());
    for (near, far, address) in [(&lone, &lone, "127.0.0.1"), (&*net.a, &*net.b, "192.0.2.2")] {
        let run = |host: &Host| {
            let command = host.command(&program).unprivileged().words("run --report --as roce --");
            command.arg(&example).words("-n 200 -g 0 -t")
        };
        let server = run(far).spawn();
        lab::wait_until("the server", || {
            !far.sh("ss -Hltn sport = :18515").is_empty() || !server.is_running()
        });
        for output in [run(near).arg(address).succeed(), server.wait().success()] {
            assert!(output.stderr.contains("bytes_sent=204800 bytes_received=204800"), "{output}");
        }
    }
}
