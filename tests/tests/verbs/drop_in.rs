//! The cases of programs/drop-in.c, here and on Linux's rxe, and what else a stand-in for that needs.

use std::path::{Path, PathBuf};

use lab::{Bridge, Capture, Guest, Host, Link, Routed, TwoLinks, placewire};

use crate::rig::*;

const LIBRARIES: &str = "-lrdmacm -libverbs";

fn cases() -> (PathBuf, Vec<String>) {
    let program = compile("cc", "drop-in", LIBRARIES);
    let names = Host::new().command(&program).succeed().stdout;
    assert!(names.lines().count() > 20, "{names}");
    (program, names.lines().map(String::from).collect())
}

#[test]
fn each_case_passes_as_roce() {
    let (program, names) = cases();
    for name in names {
        let net = pair();
        run_with(&net.a, &placewire(), "--as roce").arg(&program).arg(name).succeed();
    }
}

/// These two ask for what only RoCE has.
#[test]
fn the_others_pass_as_iwarp_over_kernel_tcp() {
    let (program, mut names) = cases();
    names.retain(|name| {
        name != "rdma_cm_limits_the_retries_too" && name != "the_device_has_its_files"
    });
    for name in names {
        let net = pair();
        run(&net.a, "kernel").arg(&program).arg(name).succeed();
    }
}

#[test]
fn each_case_passes_on_rxe() {
    let ((program, names), net) = (cases(), Bridge::new(Link::default()));
    let guest = Guest::boot_with_rxe(&net);
    std::fs::copy(program, guest.share().join("drop-in")).unwrap();
    let script = format!(
        "for name in {}; do timeout 100 ./drop-in $name || echo $name; done",
        names.join(" ")
    );
    let output = guest.run(&script).success();
    assert_eq!(output.stdout, "", "{output}");
}

#[test]
fn a_program_with_address_sanitizer_runs() {
    let (net, program) =
        (pair(), compile("cc", "drop-in", &format!("-fsanitize=address {LIBRARIES}")));
    let command = run(&net.a, "auto").env("ASAN_OPTIONS", "detect_leaks=0");
    assert_moved(&command.arg(program).arg("a_send_carries_immediate_data").succeed(), "shm", 3000);
}

#[test]
fn only_the_program_sees_the_files_and_they_go_with_it() {
    let (net, temporary) = (pair(), tempfile::tempdir().unwrap());
    let script = "cd /sys/class/infiniband/* && cat node_type ports/1/gids/0 && ls /dev/infiniband";
    let output =
        run(&net.a, "auto").env("TMPDIR", temporary.path()).args(["sh", "-c", script]).succeed();
    assert_eq!(
        output.stdout,
        "4: RNIC\n0000:0000:0000:0000:0000:ffff:c000:0201\nrdma_cm\nuverbs0\n"
    );
    assert!(!Path::new("/sys/class/infiniband/placewire0").exists());
    assert_eq!(temporary.path().read_dir().unwrap().count(), 0);
}

#[test]
fn the_type_of_service_is_on_the_wire_both_ways() {
    for transport in ["auto", "xdp", "kernel"] {
        let (_turn, net, test) =
            (alone(), Routed::new(Link::default()), "ib_read_lat -F -R -n 5 --tos 104");
        let capture = Capture::start(&net.router, "to-a");
        let server = run(&net.b, transport).words(test).spawn();
        wait_for_port(&net.b, &server, 18515);
        let [_, client] = finish(server, run(&net.a, transport).words(test).arg("198.51.100.2"));
        assert_moved(&client, if transport == "auto" { "packet" } else { transport }, 10);
        let reads = capture.finish().fields("iwarp_rdma.opcode == 1", &["ip.dsfield.dscp"]);
        assert!(
            reads.len() >= 5 && reads.iter().all(|read| read[0] == "26"),
            "{transport}: {reads:?}"
        );
    }
}

#[test]
fn a_client_connects_from_its_second_port() {
    let net = TwoLinks::new(Link::default());
    let server = run(&net.b, "auto").words("rping -s -V -C 3 -a 198.51.100.2").spawn();
    wait_for_port(&net.b, &server, 7174);
    let client = run(&net.a, "auto").words("rping -c -V -C 3 -I 198.51.100.1 -a 198.51.100.2");
    assert_moved(&finish(server, client)[1], "packet", 300);
}
