//! Links that fail under a connection.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use lab::{Bridge, Cut, Host, Link, PATIENCE, TwoLinks, wait_until};
use placewire::{Buffer, ErrorKind, State, Transport, Work};

use crate::common::*;
use crate::rig::*;

const CUT: Duration = Duration::from_secs(3);
/// Linux may wait for four retransmission timeouts, of 3 s together, before it moves all data off a silent path.
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

/// Writes, reads back and Sends `len` bytes in rounds, checking each, while `disturb` runs. That
/// is given the count of rounds. Returns the longest time between two completions.
fn transfer(
    b: &Side,
    ends: &(End, End),
    len: usize,
    disturb: impl FnOnce(&AtomicUsize) + Send,
) -> Duration {
    let ((near, far), region) = (ends, b.share(Buffer::zeroed(len)));
    let rounds = AtomicUsize::new(0);
    thread::scope(|scope| {
        let disturbing = scope.spawn(|| disturb(&rounds));
        let (mut last, mut longest) = (Instant::now(), Duration::ZERO);
        let mut next = |end: &End, id: u64| {
            let completion = end.next();
            assert_eq!(completion.id(), id, "a completion was lost or came twice");
            longest = longest.max(std::mem::replace(&mut last, Instant::now()).elapsed());
            completion.into_buffers().next().expect("a buffer")
        };
        while !disturbing.is_finished() {
            let round = rounds.fetch_add(1, Ordering::Relaxed);
            let id = 4 * round as u64;
            far.post_receive(id + 3, Buffer::zeroed(len)).unwrap();
            near.post(Work::write(patterned(round, len), region.span()).id(id)).unwrap();
            near.post(Work::read(Buffer::zeroed(len), region.span()).id(id + 1)).unwrap();
            near.post(Work::send(patterned(round + 1, len)).id(id + 2)).unwrap();
            next(near, id);
            check(round, &next(near, id + 1));
            next(near, id + 2);
            check(round + 1, &next(far, id + 3));
        }
        longest
    })
}

fn wait_for_rounds(rounds: &AtomicUsize) {
    let wanted = rounds.load(Ordering::Relaxed) + 3;
    wait_until("more rounds", || rounds.load(Ordering::Relaxed) >= wanted);
}

fn connected(net: &TwoLinks, family: usize) -> (Side, (End, End)) {
    let (a, b) = (Side::new(&net.a, Transport::Mptcp), Side::new(&net.b, Transport::Mptcp));
    let ends = connect(&a, &b, net.addresses_of_b(0)[family]);
    (b, ends)
}

fn a_cut_link_loses_nothing_and_comes_back(link: usize, how: Cut, family: usize) {
    let net = two_links();
    net.shape(50);
    let (b, ends) = connected(&net, family);
    let pause = transfer(&b, &ends, 256 * KIB, |rounds| {
        wait_for_rounds(rounds);
        net.cut(link, how);
        sleep(CUT);
        wait_for_rounds(rounds);
        let is_missed = |end: &End, peer| !working_paths(end).contains(&peer);
        let (of_a, of_b) = (net.addresses_of_a(link)[family], net.addresses_of_b(link)[family]);
        assert!(is_missed(&ends.0, of_b) || is_missed(&ends.1, of_a), "the path counts as up");
        net.heal(link, how);
        let (healed, before) = (Instant::now(), net.bytes_carried(link));
        wait_until("data on the link", || net.bytes_carried(link) > before + MIB as u64);
        println!("the link was back after {:?}", healed.elapsed());
        assert!(healed.elapsed() < Duration::from_secs(10), "back after {:?}", healed.elapsed());
    });
    println!("the pause was {pause:?}");
    assert!(pause < LONGEST_PAUSE, "the pause was {pause:?}");
}

#[test]
fn the_first_link_goes_down() {
    a_cut_link_loses_nothing_and_comes_back(0, Cut::Down, 0);
}

#[test]
fn the_first_link_falls_silent_under_ipv6() {
    a_cut_link_loses_nothing_and_comes_back(0, Cut::Silent, 1);
}

#[test]
fn the_second_link_falls_silent() {
    a_cut_link_loses_nothing_and_comes_back(1, Cut::Silent, 0);
}

/// With so little in flight, only the kernel's timer can move a message to the other link.
#[test]
fn small_messages_move_to_the_other_link() {
    for link in [0, 1] {
        let net = two_links();
        let (b, ends) = connected(&net, 0);
        let pause = transfer(&b, &ends, 64, |rounds| {
            wait_for_rounds(rounds);
            net.cut(link, Cut::Silent);
            sleep(CUT);
            wait_for_rounds(rounds);
        });
        println!("the pause was {pause:?}");
        assert!(pause < LONGEST_PAUSE, "the pause was {pause:?}");
    }
}

#[test]
fn with_both_links_cut_a_busy_and_an_idle_connection_time_out() {
    const TIMEOUT: Duration = Duration::from_secs(4);
    for how in [Cut::Silent, Cut::Down] {
        let net = two_links();
        let side = |host| Side::with(host, builder(Transport::Mptcp).timeout(TIMEOUT));
        let (a, b) = (side(&net.a), side(&net.b));
        let [busy, idle] = [(); 2].map(|()| connect(&a, &b, net.b.v4));
        let region = b.share(Buffer::zeroed(8));
        [0, 1].into_iter().for_each(|link| net.cut(link, how));
        let cut = Instant::now();
        busy.0.post(Work::read(Buffer::zeroed(8), region.span())).unwrap();
        for end in [&busy.0, &busy.1, &idle.0, &idle.1] {
            let error = end.wait_closed(PATIENCE).expect("the end").unwrap_err();
            assert_eq!(error.kind(), ErrorKind::TimedOut, "{error}");
            assert!(error.to_string().contains("the peer stopped answering"), "{error}");
        }
        println!("all ended after {:?}", cut.elapsed());
        assert!(cut.elapsed() < TIMEOUT + Duration::from_secs(2), "after {:?}", cut.elapsed());
        let flushed = busy.0.completions.poll().expect("the Read's completion");
        assert!(flushed.result().is_err());
    }
}

#[test]
fn a_slow_answer_to_a_probe_is_no_timeout() {
    // The round trip outlasts the 63 ms between two looks, and is far from the 375 ms allowed.
    let net = Bridge::delayed(Link::default(), Duration::from_millis(40));
    let side = |host| Side::with(host, builder(Transport::Mptcp).timeout(Duration::from_secs(1)));
    let (near, far) = side(&net.a).connect(&side(&net.b), net.b.v4);
    sleep(Duration::from_secs(3));
    assert_eq!([near.state(), far.state()], [State::Connected; 2], "{:?}", near.error());
}

#[test]
fn neither_idling_on_one_link_nor_a_closed_window_is_a_timeout() {
    const TIMEOUT: Duration = Duration::from_secs(2);
    let net = two_links();
    let side = |host| Side::with(host, builder(Transport::Mptcp).timeout(TIMEOUT));
    let (a, b) = (side(&net.a), side(&net.b));
    let [idle, held] = [(); 2].map(|()| connect(&a, &b, net.b.v4));
    held.0.post(Work::send(patterned(0, 32 * MIB))).unwrap();
    sleep(TIMEOUT / 2);
    net.cut(0, Cut::Silent);
    sleep(3 * TIMEOUT);
    for (near, far) in [&idle, &held] {
        assert_eq!([near.state(), far.state()], [State::Connected; 2], "{:?}", near.error());
    }
    assert_eq!(working_paths(&idle.0), [net.addresses_of_b(1)[0]]);
    held.1.post_receive(0, Buffer::zeroed(32 * MIB)).unwrap();
    check(0, &held.1.next_buffer());
}

/// The kernel keeps listing the first path after its end, with nothing unanswered.
#[test]
fn a_first_path_that_has_ended_is_not_taken_for_a_working_one() {
    let net = two_links();
    let side = |host| Side::with(host, builder(Transport::Mptcp).timeout(Duration::from_secs(3)));
    let (near, far) = connect(&side(&net.a), &side(&net.b), net.b.v4);
    for host in [&net.a, &net.b] {
        host.nft(
            "table inet firewall {
                 chain in {
                     type filter hook input priority 0
                     iifname eth0 tcp flags & rst == 0 reject with tcp reset
                 }
             }\n",
        );
    }
    let is_open = |host: &Host| host.sh("ss -Htn state established").contains("192.0.2.");
    wait_until("the first path's end", || !is_open(&net.a) && !is_open(&net.b));
    far.post_receive(0, Buffer::zeroed(MIB)).unwrap();
    near.run(Work::send(patterned(0, MIB)));
    check(0, &far.next_buffer());
    let paths = working_paths(&near);
    net.cut(1, Cut::Silent);
    for end in [&near, &far] {
        let error = end.wait_closed(PATIENCE).expect("the end").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut, "{error}");
    }
    assert_eq!(paths, [net.addresses_of_b(1)[0]]);
}
