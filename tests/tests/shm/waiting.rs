//! Waiters sleep, and no wake-up is lost.

use std::net::Ipv4Addr;
use std::time::Duration;

use lab::{Host, PATIENCE, play, role};
use placewire::{Buffer, Transport, Work};

use crate::common::*;

#[test]
fn a_waiter_sleeps_and_is_woken() {
    if let Some(server) = role() {
        let side = Side::new(&Host::current(), Transport::Shm);
        let end = side.end();
        end.post_receive(0, Buffer::zeroed(1)).unwrap();
        side.dial(&end, server.parse().unwrap());
        println!("waiting");
        return drop(end.next());
    }
    let side = Side::new(&Host::new(), Transport::Shm);
    let (listener, end) = (side.listen(Ipv4Addr::LOCALHOST), side.end());
    let waiter = play(&side.host, &listener.address().to_string()).spawn();
    end.accept(&listener);
    waiter.wait_for_line("waiting");
    let share = waiter.cpu_share(Duration::from_secs(1));
    assert!(share < 0.05, "it took {share} of a core");
    end.run(Work::send(Buffer::zeroed(1)));
    waiter.wait().success();
}

/// The pauses straddle the time for which a waiter spins, where a wake-up could be lost.
#[test]
fn a_token_goes_round_more_endpoints_than_there_are_cores() {
    const LAPS: usize = 300;
    let host = Host::new();
    let sides = Vec::from_iter((0..8).map(|_| Side::new(&host, Transport::Shm)));
    let link = |at: usize| sides[at].connect(&sides[(at + 1) % 8], Ipv4Addr::LOCALHOST);
    let links = Vec::from_iter((0..8).map(link));
    links[7].0.run(Work::send(Buffer::zeroed(1)));
    std::thread::scope(|scope| {
        for at in 0..8 {
            let (from, to) = (&links[(at + 7) % 8].1, &links[at].0);
            scope.spawn(move || {
                for lap in 0..LAPS {
                    from.post_receive(0, Buffer::zeroed(1)).unwrap();
                    let mut token = from.next_buffer();
                    assert_eq!(token[0], (lap * 8 + at) as u8);
                    token[0] = token[0].wrapping_add(1);
                    std::thread::sleep(Duration::from_micros((lap % 3 * lap) as u64));
                    to.post(Work::send(token).signalled(false)).unwrap();
                    to.run(Work::write((), placewire::Span { stag: 1, offset: 0, len: 0 }));
                }
            });
        }
    });
}

/// Most of them are then no longer polled, and depend on their doorbells.
#[test]
fn each_of_many_idle_connections_wakes_for_data_and_for_room() {
    let host = Host::new();
    let [a, b] = [(); 2].map(|()| Side::new(&host, Transport::Auto));
    let connections = a.connect_many(&b, &b.listen(Ipv4Addr::LOCALHOST), 300);
    let region = b.share(Buffer::zeroed(MIB));
    for (number, (near, far)) in connections.iter().enumerate().step_by(7) {
        std::thread::sleep(Duration::from_millis(5));
        assert_eq!(far.transport(), Transport::Shm);
        near.write_and_read_back(region.span(), number);
    }
    connections.iter().for_each(|(near, _)| near.disconnect());
    for (_, far) in &connections {
        far.wait_closed(PATIENCE).expect("the close").unwrap();
    }
}
