//! Two links: which addresses an association has, and what a cut does.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::thread;
use std::time::{Duration, Instant};

use lab::{Cut, wait_until};
use placewire::{Buffer, EndpointBuilder, ErrorKind, Transport, Work};

use crate::common::{End, KIB, Side, builder, check, patterned, scaled};
use crate::rig::*;

/// Time is counted in sleeps of this length, so a busy host that stops the guest adds only one.
const TICK: Duration = Duration::from_millis(50);
const SECOND: u32 = 20;

fn ticks_until(mut holds: impl FnMut() -> bool) -> u32 {
    let mut ticks = 0;
    while !holds() {
        assert!(ticks < 60 * SECOND, "waited a minute in vain");
        thread::sleep(TICK);
        ticks += 1;
    }
    ticks
}

/// Connects to `b` on link 0, where the server listens on all addresses.
fn connect(settings: [EndpointBuilder; 2], address: IpAddr) -> (End, End) {
    let [near, far] = settings;
    let (client, server) = (Side::with(&net().a, near), Side::with(&net().b, far));
    let any: IpAddr =
        if address.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let (listener, near, far) = (server.listen(any), client.end(), server.end());
    let address = SocketAddr::new(address, listener.address().port());
    client.host.run(|| near.start_connect(address, ())).unwrap();
    far.accept(&listener);
    near.wait_connected().unwrap();
    (near, far)
}

fn settings() -> [EndpointBuilder; 2] {
    [(); 2].map(|()| builder(Transport::Sctp))
}

/// The peer's addresses whose paths are up, or down.
fn paths(end: &End, is_up: bool) -> Vec<IpAddr> {
    let paths = end.info().unwrap().paths.into_iter().filter(|path| path.is_up == is_up);
    let mut addresses: Vec<_> = paths.map(|path| path.remote.ip()).collect();
    addresses.sort_unstable();
    addresses
}

fn has_both_links(end: &End) -> bool {
    paths(end, true).len() >= 2 && paths(end, false).is_empty()
}

/// Passes numbered Sends, 8 at a time, and checks each, for as long as `script` runs. That is given
/// the count so far. Returns the longest pause, in ticks and by the clock.
fn with_traffic(near: &End, far: &End, script: impl FnOnce(&AtomicU32)) -> (u32, Duration) {
    const LEN: usize = 16 * KIB;
    let (is_over, count) = (AtomicBool::new(false), AtomicU32::new(0));
    let post = |id: u64| {
        far.post_receive(id, Buffer::zeroed(LEN)).unwrap();
        near.post(Work::send(patterned(id as usize * LEN, LEN)).id(id)).unwrap();
    };
    let traffic = || {
        (0..8).for_each(post);
        let (mut posted, mut done, mut longest) = (8, 0, (0, Duration::ZERO));
        while done < posted {
            let start = Instant::now();
            let waits =
                (0..60 * SECOND).find_map(|ticks| Some((ticks, far.completions.wait(TICK)?)));
            let (ticks, received) = waits.expect("a completion");
            received.result().unwrap();
            assert_eq!((received.id(), received.byte_len(), near.next().id()), (done, LEN, done));
            check(done as usize * LEN, &received.into_buffers().next().unwrap());
            (done, longest) = (done + 1, (longest.0.max(ticks), longest.1.max(start.elapsed())));
            count.fetch_add(1, Relaxed);
            if !is_over.load(Relaxed) {
                post(posted);
                posted += 1;
            }
        }
        longest
    };
    thread::scope(|scope| {
        let traffic = scope.spawn(traffic);
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| script(&count)));
        is_over.store(true, Relaxed);
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        traffic.join().unwrap()
    })
}

#[test]
#[ignore = "runs in the guest"]
fn a_cut_of_the_link_in_use_loses_nothing_and_the_link_comes_back() {
    for (how, family) in [(Cut::Silent, 0), (Cut::Down, 1)] {
        let first = net().addresses_of_b(0)[family];
        let (near, far) = connect(settings(), first);
        wait_until("both paths", || has_both_links(&near) && has_both_links(&far));
        let mut back = (0, Duration::ZERO);
        let pause = with_traffic(&near, &far, |count| {
            let bytes_on = |link: usize| {
                let name = ["eth0:", "eth1:"][link];
                let table = net().a.run(|| std::fs::read_to_string("/proc/thread-self/net/dev"));
                let table = table.unwrap();
                let sent = table.split_once(name).unwrap().1.split_whitespace().nth(8);
                sent.unwrap().parse::<usize>().unwrap()
            };
            // Heartbeats and acknowledgements come nowhere near this much.
            let carries = |link| {
                let before = bytes_on(link);
                ticks_until(|| bytes_on(link) > before + 256 * KIB)
            };
            carries(0);
            net().cut(0, how);
            let before = count.load(Relaxed);
            thread::sleep(Duration::from_secs(scaled(3, 60) as u64));
            carries(1);
            assert!(count.load(Relaxed) > before + 8 && paths(&near, false).contains(&first));
            net().heal(0, how);
            let healed = Instant::now();
            let ticks = carries(0) + ticks_until(|| paths(&near, true).contains(&first));
            back = (ticks, healed.elapsed());
        });
        println!("{how:?} {first}: paused for {:.2?}, back in {:.2?}", pause.1, back.1);
        assert!(pause.0 < 2 * SECOND && back.0 < 10 * SECOND);
    }
}

/// Each loss lets later chunks overtake the one that is sent again.
#[test]
#[ignore = "runs in the guest"]
fn lost_packets_change_no_byte_and_no_order() {
    let (near, far) = connect(settings(), net().b.v4.into());
    net().b.nft(
        "table inet loss {
             chain in {
                 type filter hook prerouting priority raw
                 meta l4proto sctp numgen inc mod 31 == 0 drop
             }
         }\n",
    );
    with_traffic(&near, &far, |count| wait_until("100 Sends", || count.load(Relaxed) >= 100));
    net().b.nft("delete table inet loss\n");
    assert!(near.info().unwrap().retransmissions > 0);
}

#[test]
#[ignore = "runs in the guest"]
fn with_both_links_cut_busy_and_idle_connections_fail_within_the_timeout() {
    let timeout = 6;
    let quick = || settings().map(|one| one.timeout(Duration::from_secs(timeout.into())));
    let [busy, idle] = [(); 2].map(|()| connect(quick(), net().b.v4.into()));
    let patient = connect(settings(), net().b.v4.into());
    wait_until("both paths", || has_both_links(&busy.0) && has_both_links(&idle.0));
    [0, 1].into_iter().for_each(|link| net().cut(link, Cut::Silent));
    busy.0.post(Work::send(Buffer::zeroed(4 << 20))).unwrap();
    let ends = [&busy.0, &busy.1, &idle.0, &idle.1];
    let ticks = ticks_until(|| ends.iter().all(|end| end.error().is_some()));
    [0, 1].into_iter().for_each(|link| net().heal(link, Cut::Silent));
    println!("with a timeout of {timeout} s, all failed after {:?}", TICK * ticks);
    assert!(ticks <= timeout * SECOND);
    for end in ends {
        assert_says(&failure(end), ErrorKind::TimedOut, "the peer stopped answering");
    }
    assert!(busy.0.completions.poll().unwrap().result().is_err());
    // The kernel has not given up sooner than it was asked to.
    assert_passes_a_send(&patient.0, &patient.1);
}

#[test]
#[ignore = "runs in the guest"]
fn an_association_has_all_addresses_or_those_given() {
    let of = |addresses: [[IpAddr; 2]; 2]| addresses.map(|both| both[0]);
    let of_a = of([0, 1].map(|link| net().addresses_of_a(link)));
    let of_b = of([0, 1].map(|link| net().addresses_of_b(link)));
    let within = |subnet: &str| builder(Transport::Sctp).sctp_address(subnet.parse().unwrap());
    let addresses = |end: &End| {
        wait_until("every path", || paths(end, false).is_empty());
        paths(end, true)
    };
    let (near, far) = connect(settings(), of_b[0]);
    assert_eq!((addresses(&near), addresses(&far)), (of_b.into(), of_a.into()));
    assert_eq!(far.info().unwrap().local, near.info().unwrap().remote);
    assert_eq!(far.info().unwrap().remote, near.info().unwrap().local);

    let (near, far) = connect([(); 2].map(|()| within("192.0.2.0/24")), of_b[0]);
    assert_eq!((addresses(&near), addresses(&far)), (vec![of_b[0]], vec![of_a[0]]));

    // A listener on one address has that one, and any that are given.
    let client = side(&net().a);
    assert_eq!(addresses(&client.connect(&side(&net().b), of_b[0]).0), [of_b[0]]);
    let server = Side::with(&net().b, within("198.51.100.0/24"));
    assert_eq!(addresses(&client.connect(&server, of_b[0]).0), of_b);

    let lost = Side::with(&net().a, within("203.0.113.0/24"));
    let error = lost.host.run(|| lost.end().connect((of_b[0], 1).into(), ())).unwrap_err();
    assert_says(
        &error,
        ErrorKind::AddressNotAvailable,
        "no IPv4 address for SCTP in 203.0.113.0/24",
    );
}

#[test]
#[ignore = "runs in the guest"]
fn an_address_that_both_hosts_have_is_left_alone() {
    let change = |verb| {
        for host in [&net().a, &net().b] {
            host.ip(&format!("address {verb} 203.0.113.1/32 dev eth1"));
        }
    };
    change("add");
    let (near, far) = connect(settings(), net().b.v4.into());
    // Long enough for two heartbeats on every path.
    let early_end = near.wait_closed(Duration::from_secs(3));
    let down = paths(&near, false);
    change("del");
    assert!(early_end.is_none(), "{early_end:?}");
    assert_eq!(down, [IpAddr::from([203, 0, 113, 1])]);
    assert_passes_a_send(&near, &far);
}
