//! The endpoint options, as flags and as environment variables.

use lab::peer::{PeerListener, Startup};
use lab::{Bridge, Command, Host, Link, Pair, placewire};

use crate::rig::*;

#[test]
fn allow_shuts_out_all_other_peers() {
    let net = Bridge::new(Link::default());
    let stranger = net.add_node();
    for transport in ["xdp", "kernel"] {
        let command = || program(&net.b, &format!("ping --listen [::] --transport {transport}"));
        for listener in [
            command().words("--allow 192.0.2.0/31 --allow 2001:db8::3"),
            command().env("PLACEWIRE_ALLOW", "192.0.2.0/31, 2001:db8::3"),
        ] {
            let _listener = ready(listener);
            for (host, address, status) in [
                (&net.a, "192.0.2.2", 0),
                (&stranger, "192.0.2.2", 1),
                (&net.a, "2001:db8::2", 1),
                (&stranger, "2001:db8::2", 0),
            ] {
                let patience = if status == 0 { 60 } else { 1 };
                let output =
                    program(host, &format!("ping {address} --timeout {patience}")).output();
                assert_eq!(output.code, status, "{output}");
            }
        }
    }
}

#[test]
fn mpa_settings_reach_the_wire() {
    let host = Host::new();
    let server = PeerListener::bind(&host, [127, 0, 0, 1]);
    let client = || program(&host, &format!("ping {}", server.address()));
    let asks = |client: Command| {
        let (client, mut peer) = (client.spawn(), server.accept());
        let request = peer.recv_startup();
        peer.send_startup(&Startup::reply().reject());
        client.wait();
        (request.wants_crc(), request.wants_markers(), request.ird_and_ord().is_some())
    };
    let changed = || {
        let client = client().env("PLACEWIRE_NO_CRC", "1").env("PLACEWIRE_MARKERS", " Yes");
        client.env("PLACEWIRE_MPA_REVISION", "1")
    };
    assert_eq!(asks(client().words("--no-crc --markers --mpa-revision 1")), (false, true, false));
    assert_eq!(asks(changed()), (false, true, false));
    // Last, since a rejection at revision 1 draws a second try.
    let client = client().env("PLACEWIRE_NO_CRC", "0").env("PLACEWIRE_MARKERS", "").spawn();
    let request = server.accept().recv_startup();
    assert!(request.wants_crc() && !request.wants_markers() && request.ird_and_ord().is_some());
    drop(client);
}

#[test]
fn perf_passes_with_each_mpa_setting() {
    let net = Pair::new(Link::default());
    let _listener = listen(&net.b, "perf --listen 192.0.2.2 --no-crc --markers");
    for op in ["write", "read", "send"] {
        let options = "--no-crc --markers --mpa-revision 1";
        assert_eq!(passes(perf(&net.a, &format!("192.0.2.2 --op {op} {options}")))["crc"], false);
    }
    assert_eq!(passes(perf(&net.a, "192.0.2.2"))["crc"], true);
}

#[test]
fn the_environment_sets_an_option_and_a_flag_overrides_it() {
    let net = Pair::new(Link::default());
    Link::default().connect((&net.b, "eth1"), (&net.a, "eth1"));
    net.b.ip("address add 198.51.100.2/24 dev eth1");
    let listener = program(&net.b, "perf --listen 0.0.0.0").env("PLACEWIRE_INTERFACE", "eth0");
    let listener = ready(listener);
    listener.wait_for_line("listening on 0.0.0.0:18515 over packet (eth0");
    let client = || perf(&net.a, "192.0.2.2").env("PLACEWIRE_TRANSPORT", "kernel");
    assert_eq!(passes(client())["transport"], "kernel");
    let overridden = client().words("--transport xdp").env("PLACEWIRE_BUSY_POLL", "1");
    assert_eq!(passes(overridden)["transport"], "xdp");
    for (name, cause) in [("TIMEOUT", "write seconds as"), ("BUSY_POLL", "set it to 1 or 0")] {
        let output = client().env(format!("PLACEWIRE_{name}"), "soon").output();
        assert_one_sentence(&output, 2, cause);
    }
}

#[test]
fn busy_polling_covers_the_sockets_that_send_and_receive() {
    let net = Pair::new(Link::default().queues(2));
    let _listener = listen(&net.b, "ping --listen 192.0.2.2");
    let strace = net.a.command("strace").words("-e trace=setsockopt").arg(placewire());
    let trace =
        strace.words("ping 192.0.2.2 --count 1 --transport xdp --busy-poll").succeed().stderr;
    // One socket for each queue, and one that sends.
    assert_eq!(trace.matches("SO_PREFER_BUSY_POLL, [1], 4) = 0").count(), 3, "{trace}");
}

#[test]
fn values_are_taken_as_people_type_them() {
    let host = Host::new();
    let _listener = listen(&host, "perf --listen localhost");
    let client = program(&host, "perf --json").args([" localhost : 18515 ", "--op", " READ"]);
    let client = client.args(["--size", "4 KiB", "--seconds", "50 ms", "--transport", "Kernel "]);
    let report = passes(client.args(["--depth", " 3 "]));
    assert!(report["op"] == "read" && report["size"] == 4096 && report["depth"] == 3, "{report}");
}
