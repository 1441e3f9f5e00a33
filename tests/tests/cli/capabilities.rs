//! The table of docs/containers.md: which capabilities give which transport.

use lab::{Host, Link, Pair, placewire};

use crate::rig::*;

const PACKET: &str = ",+net_raw,+net_admin";
const TAKEOVER: &str = ",+net_raw,+net_admin,+bpf,+perfmon";
const ALL_FIVE: &str = ",+net_raw,+net_admin,+bpf,+perfmon,+ipc_lock";

/// The program as a container's root, who has only these capabilities and can lock almost no memory.
fn confined(host: &Host, capabilities: &str) -> lab::Command {
    host.command("prlimit")
        .words("--memlock=65536 setpriv --no-new-privs --inh-caps -all --bounding-set")
        .arg(format!("-all{capabilities}"))
        .arg(placewire())
}

fn ping(host: &Host, capabilities: &str, transport: &str) -> lab::Command {
    confined(host, capabilities).words(&format!("ping 192.0.2.2 --count 1 --transport {transport}"))
}

#[test]
fn info_names_what_is_missing() {
    let net = Pair::new(Link::default());
    let info = |capabilities| confined(&net.a, capabilities).arg("info").succeed().stdout;
    assert!(
        info(TAKEOVER).contains("of locked memory") && !info(ALL_FIVE).contains("locked memory")
    );
    let fallback = info(",+net_raw,+net_admin,+bpf");
    assert!(fallback.contains("CAP_NET_RAW, CAP_BPF and CAP_PERFMON"), "{fallback}");
}

#[test]
fn each_set_of_capabilities_gives_its_transports() {
    let net = Pair::new(Link::default());
    let _listener = listen(&net.b, "ping --listen 192.0.2.2");
    for (host, capabilities, asked, taken) in [
        (&net.b, "", "auto", "shm"),
        (&net.a, "", "auto", "kernel"),
        (&net.a, PACKET, "auto", "kernel"),
        (&net.a, PACKET, "packet", "packet"),
        (&net.a, TAKEOVER, "auto", "packet"),
        (&net.a, ALL_FIVE, "xdp", "xdp"),
    ] {
        let output = ping(host, capabilities, asked).succeed();
        let said = format!("{}{}", output.stdout, output.stderr);
        assert!(said.contains(&format!("over {taken} (")), "{capabilities}: {output}");
    }
    for (capabilities, asked, cause) in [
        (",+net_raw", "packet", "needs privilege"),
        (",+net_admin", "packet", "needs privilege"),
        (PACKET, "xdp", "needs privilege"),
        (TAKEOVER, "xdp", "of locked memory"),
    ] {
        assert_one_sentence(&ping(&net.a, capabilities, asked).output(), 1, cause);
    }
}
