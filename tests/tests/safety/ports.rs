//! What taking a port does to its host.

use std::sync::{Arc, Mutex};

use lab::{Host, Link, Pair, Signal, placewire};
use placewire::Transport;

use crate::common::*;

fn settings_of(host: &Host) -> String {
    host.sh("ip -details link show eth0; ethtool -k eth0; tc qdisc show dev eth0")
}

#[test]
fn a_stopped_process_cuts_nothing_off_and_a_killed_one_leaves_nothing_changed() {
    let net = Pair::new(Link::default());
    let before = [&net.a, &net.b].map(|node| settings_of(node));
    let listener = net.b.command(placewire()).words("ping --listen 192.0.2.2").spawn();
    assert!(listener.wait_for_line("listening on").contains("over packet"));
    net.a.command(placewire()).words("ping 192.0.2.2 --count 1").succeed();
    listener.freeze();
    net.a.sh("ping -q -f -c 10000 -w 60 192.0.2.2 | grep ' 0% packet loss'");
    listener.stop(Signal::KILL);
    assert_eq!([&net.a, &net.b].map(|node| settings_of(node)), before);
}

#[test]
fn many_endpoints_leave_room_on_the_interfaces_hooks() {
    let net = Pair::new(Link::default());
    let sides = Vec::from_iter((0..49).map(|_| Side::new(&net.a, Transport::Auto)));
    let choices =
        Vec::from_iter(sides.iter().map(|side| side.listen(net.a.v4).transport().clone()));
    assert_eq!(choices[47].transport(), Transport::Packet);
    assert!(choices[48].reason().contains("48 programs"), "{}", choices[48]);
}

/// A tap stands for any driver of which we do not know what attaching does.
#[test]
fn auto_leaves_an_unknown_driver_alone_and_xdp_says_first_what_it_may_do() {
    let host = Host::new();
    host.ip("tuntap add eth0 mode tap");
    host.ip("link set eth0 up");
    host.ip("address add 192.0.2.1/24 dev eth0");
    let is_attached = || host.ip("link show eth0").contains("xdp");

    let (before, side) = (settings_of(&host), Side::new(&host, Transport::Auto));
    let listener = side.listen([192, 0, 2, 1]);
    assert_eq!(listener.transport().transport(), Transport::Packet);
    assert!(!is_attached() && settings_of(&host) == before);

    let (said, inside) = (Arc::new(Mutex::new(None)), host.clone());
    let hears = Arc::clone(&said);
    let named = builder(Transport::Xdp).on_warning(move |text| {
        *hears.lock().unwrap() = Some((text.to_owned(), inside.ip("link show eth0")));
    });
    let side = Side::with(&host, named);
    let _listener = side.listen([192, 0, 2, 1]);
    let (warning, link) = said.lock().unwrap().take().expect("a warning");
    assert!(warning.contains("may reset its link") && !link.contains("xdp"), "{warning}: {link}");
    assert!(is_attached());
}
