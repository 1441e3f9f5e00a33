//! What a process leaves behind, however it ends.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};

use lab::{Host, PATIENCE, Signal, alone, play, role, wait_until};
use placewire::{Buffer, ErrorKind, Transport, Work};

use crate::common::*;

const MESSAGES: usize = 24;
const LEN: usize = 8 * KIB;

fn send_and_stay(server: SocketAddr) {
    let side = Side::new(&Host::current(), Transport::Auto);
    let end = side.end();
    side.dial(&end, server);
    (0..MESSAGES).for_each(|number| drop(end.run(Work::send(patterned(number, LEN)))));
    println!("sent");
    std::thread::sleep(PATIENCE);
}

#[test]
fn completed_sends_outlast_a_killed_sender_and_then_its_death_is_told() {
    if let Some(server) = role() {
        return send_and_stay(server.parse().unwrap());
    }
    let host = Host::new();
    // No timeout could tell of the death within the test's patience.
    let side = Side::with(&host, builder(Transport::Auto).timeout(100 * PATIENCE));
    let (listener, end) = (side.listen(Ipv4Addr::LOCALHOST), side.end());
    let sender = play(&host, &listener.address().to_string()).spawn();
    end.accept(&listener);
    assert_eq!(end.transport(), Transport::Shm);
    sender.wait_for_line("sent");
    sender.stop(Signal::KILL);
    for number in 0..MESSAGES {
        end.post_receive(0, Buffer::zeroed(LEN)).unwrap();
        check(number, &end.next_buffer());
    }
    let error = end.wait_closed(PATIENCE).expect("the news").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectionLost, "{error}");
}

#[test]
fn a_writer_that_waits_for_room_learns_of_its_readers_death() {
    if role().is_some() {
        let side = Side::new(&Host::current(), Transport::Auto);
        let (listener, end) = (side.listen(Ipv4Addr::LOCALHOST), side.end());
        println!("at {}", listener.address());
        end.accept(&listener);
        return std::thread::sleep(PATIENCE);
    }
    let host = Host::new();
    let side = Side::with(&host, builder(Transport::Auto).timeout(100 * PATIENCE));
    let (reader, end) = (play(&host, "reader").spawn(), side.end());
    side.dial(&end, reader.wait_for_line("at 127").rsplit(' ').next().unwrap().parse().unwrap());
    reader.freeze();
    end.post(Work::send(Buffer::zeroed(MIB))).unwrap();
    assert!(end.completions.wait(PATIENCE / 100).is_none());
    reader.stop(Signal::KILL);
    end.completions.wait(PATIENCE).expect("the news").result().unwrap_err();
    assert_eq!(end.error().unwrap().kind(), ErrorKind::ConnectionLost);
}

#[test]
fn the_rings_have_no_name_in_any_file_system_and_go_with_their_connection() {
    alone(|| {
        let side = Side::new(&Host::current(), Transport::Auto);
        let mappings = || {
            let maps = fs::read_to_string("/proc/self/maps").unwrap();
            let shared = maps.lines().filter(|line| line.contains("rw-s"));
            Vec::from_iter(shared.map(|line| line.split_once('/').unwrap().1.to_owned()))
        };
        let ends = side.connect(&side, Ipv4Addr::LOCALHOST);
        assert_eq!(mappings(), ["memfd:placewire-shm (deleted)"; 2]);
        let sockets = || fs::read_to_string("/proc/net/unix").unwrap();
        assert!(
            sockets().contains("@placewire/shm/") && !sockets().contains(" /"),
            "{}",
            sockets()
        );
        drop(ends);
        wait_until("their end", || mappings().is_empty() && !sockets().contains("placewire/shm"));
    });
}

#[test]
fn an_idle_connection_gives_its_pages_back_and_works_on() {
    alone(|| {
        let side = Side::new(&Host::current(), Transport::Auto);
        let (near, _far) = side.connect(&side, Ipv4Addr::LOCALHOST);
        let region = side.share(Buffer::zeroed(MIB));
        let shared_kib = || {
            let status = fs::read_to_string("/proc/self/status").unwrap();
            let line = status.lines().find(|line| line.starts_with("RssShmem:")).unwrap();
            line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap()
        };
        for start in 0..2 {
            near.write_and_read_back(region.span(), start);
            assert!(shared_kib() > 500);
            wait_until("the pages to go", || shared_kib() <= 32);
        }
    });
}
