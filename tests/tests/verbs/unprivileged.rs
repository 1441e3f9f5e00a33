//! Programs for RoCE as `nobody`: on a host that has only loopback, and between two.

use std::fs;

use lab::{Cluster, Command, Host, Output};

use crate::rig::*;

/// `{}` in `client` is the server's address. Both ends have to move `bytes`.
#[track_caller]
fn on_one_host_and_two(
    options: &str,
    port: u16,
    (server, client): (&str, &str),
    bytes: u64,
) -> Output {
    let (_turn, prefix, net, lone) = (alone(), installed(), pair(), Host::new());
    let run = |host| run_with(host, &prefix.path().join("bin/placewire"), options).unprivileged();
    let layouts = [(&lone, &lone, "127.0.0.1", "shm"), (&*net.a, &*net.b, "192.0.2.2", "kernel")];
    let [_, output] = layouts.map(|(near, far, address, transport)| {
        let server = run(far).words(server).spawn();
        wait_for_port(far, &server, port);
        let ends = finish(server, run(near).words(&client.replace("{}", address)));
        ends.iter().for_each(|end| assert_moved(end, transport, bytes));
        let [_, client] = ends;
        client
    });
    output
}

#[track_caller]
fn measure(options: &str, port: u16, test: &str, bytes: u64) -> Output {
    on_one_host_and_two(options, port, (test, &format!("{test} {{}}")), bytes)
}

#[test]
fn rdma_cores_datagram_programs_pass() {
    measure("", 18515, "ibv_ud_pingpong -g 0 -c -n 100", 200 * 1024);
    measure("", 18515, "ibv_ud_pingpong -g 0 -c -n 100 -e -s 4096", 200 * 4096);
    on_one_host_and_two("", 7174, ("udaddy -c 2", "udaddy -c 2 -s {}"), 4000);
}

#[test]
fn rdma_cores_extended_calls_pass() {
    let output = measure("", 18515, "ibv_rc_pingpong -g 0 -c -n 100 -N -t", 200 * 4096);
    assert!(output.stdout.contains("Average receive completion clock cycles"), "{output}");
}

#[test]
fn perftest_passes_with_datagrams_and_the_extended_calls() {
    for (options, test, bytes) in [
        ("", "ib_send_lat -c UD -n 100", 200),
        // On iWARP it sends its credits by RDMA Write, even over UD.
        ("--as roce", "ib_send_bw -c UD -n 5000", 5000 * 4096),
        ("--as roce", "ib_send_bw -n 500", 500 << 16),
        ("", "ib_write_bw -n 500 -l 4", 500 << 16),
        ("", "ib_atomic_lat -n 100", 800),
    ] {
        let output = measure(options, 18515, &format!("{test} -F -x 0"), bytes);
        assert!(output.stdout.contains("ibv_wr* API     : ON"), "{output}");
    }
}

#[test]
fn ucx_perftest_passes_over_rc_and_ud() {
    for test in [
        "-t am_lat -x rc_verbs -d placewire0:1",
        "-t put_bw -x rc_verbs -d placewire0:1 -D zcopy -s 65536",
        "-t am_lat -x ud_verbs -d placewire0:1",
        "-t tag_bw -s 100000",
    ] {
        let client = format!("ucx_perftest {{}} -n 200 -w 10 {test}");
        let with = |command| format!("env UCX_TLS=rc_verbs,ud_verbs {command}");
        on_one_host_and_two("--as roce", 13337, (&with("ucx_perftest"), &with(&client)), 1600);
    }
}

#[test]
fn libfabric_finds_the_device_on_a_host_that_has_only_loopback() {
    let output = run(&Host::new(), "auto").words("fi_info -p verbs -t FI_EP_MSG").succeed();
    assert!(output.stdout.contains("placewire0"), "{output}");
}

#[test]
fn mpich_runs_over_ucx() {
    let (_turn, prefix, net, lone) = (alone(), installed(), pair(), Host::new());
    let ranks = prefix.path().join("ranks");
    fs::copy(compile("mpicc.mpich", "ranks", ""), &ranks).unwrap();
    // Or it would use its own shared memory on one host, and could fall back to TCP.
    let only_rdma = |command: Command| {
        command
            .env("UCX_TLS", "rc_verbs,ud_verbs,self")
            .env("MPIR_CVAR_NOLOCAL", "1")
            .current_dir(prefix.path())
    };
    let check = |job: Command, transport| {
        let output = only_rdma(job).arg(&ranks).succeed();
        assert_eq!(output.stdout.matches("is done").count(), 2, "{output}");
        assert_moved(&output, transport, 1_600_000);
    };
    let program = prefix.path().join("bin/placewire");
    check(
        run_with(&lone, &program, "--as roce")
            .unprivileged()
            .words("mpirun.mpich -localhost 127.0.0.1 -n 2"),
        "shm",
    );

    // The lab's stand-in for ssh needs root, so each rank gives that up for itself.
    let cluster = Cluster::new([net.a.clone(), net.b.clone()]);
    let job = cluster.hydra(net.a.command("env").env("XDG_CACHE_HOME", cluster.directory()));
    let job = job.words("setpriv --reuid 65534 --regid 65534 --clear-groups env TMPDIR=/tmp");
    check(job.arg(program).words("run --report --as roce --"), "kernel");
}

/// The root is new, and has nothing but the system's files, read-only, and ours.
#[test]
fn the_lines_for_other_projects_run_in_a_fresh_root_with_no_capability() {
    let page =
        fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/drop-in.md")).unwrap();
    let lines = page.split("```sh\n").nth(1).unwrap().split("```").next().unwrap();
    let (_turn, prefix, root) = (alone(), installed(), tempfile::tempdir().unwrap());
    let script = r#"
        mount -t tmpfs -o mode=755 root "$0" && cd "$0"
        mkdir usr opt proc dev && mkdir -m 1777 tmp && touch dev/null
        ln -s usr/bin usr/lib usr/lib64 .
        mount -o bind,ro /usr usr && mount -o bind,ro "$1" opt
        mount --bind /dev/null dev/null && mount -t proc proc proc
        exec chroot . setpriv --reuid 65534 --regid 65534 --clear-groups --bounding-set -all \
            --no-new-privs env -i PATH=/opt/bin:/bin sh -ec "grep CapEff /proc/self/status; $2""#;
    let shell = Host::new().command("unshare").args(["--mount", "sh", "-ec", script]);
    let output = shell.args([root.path(), prefix.path()]).arg(lines).succeed();
    assert!(output.stdout.starts_with("CapEff:\t0000000000000000"), "{output}");
    assert_eq!(output.stdout.matches("1000 iters").count(), 2, "{output}");
}
