//! Opening and closing.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;

use placewire_nic::sim::Interface;
use placewire_sys::Time;

use super::rig::{CLIENT, PORT, Records, Rig, SERVER, ms, us};
use crate::stream::{ByteStream, StreamError, StreamStatus};
use crate::tcp::header::FIN;
use crate::tcp::{Settings, Tcp};

const REFUSED: StreamStatus = StreamStatus::Failed(StreamError::Refused);

#[test]
fn the_engine_can_move_between_threads() {
    let tcp: Tcp = Rig::new().nodes.remove(SERVER).tcp;
    assert_eq!(std::thread::spawn(move || tcp.deadline()).join().unwrap(), Time::NEVER);
}

#[test]
fn more_clients_at_once_than_the_backlog_all_get_in() {
    let mut rig = Rig::new();
    rig.set_uplinks(|link| link.delay = ms(1));
    (0..1500).for_each(|_| rig.connect(CLIENT));
    rig.run_until(ms(5), |rig| rig.flows(SERVER) == 1500);
    assert!(rig.counters(SERVER).syn_cookies > 0);
}

#[test]
fn any_one_segment_of_a_connection_may_be_lost() {
    for lost in 0..9 {
        let mut rig = Rig::new();
        let mut count = 0;
        rig.filter(move |_| {
            count += 1;
            count != lost + 1
        });
        rig.open(CLIENT);
        rig.program(SERVER, |end| (end.to_send, end.closes) = (100, true));
        rig.run_until(ms(300), |rig| rig.stream(CLIENT).peer_closed());
        rig.program(CLIENT, |end| (end.to_send, end.closes) = (100, true));
        rig.deliver(ms(300));
        [CLIENT, SERVER].into_iter().for_each(|node| rig.release(node));
        rig.run_until(ms(1300), |rig| rig.flows(CLIENT) + rig.flows(SERVER) == 0);
    }
}

#[test]
fn a_closed_port_a_stranger_and_one_flow_too_many_are_refused() {
    let settings = Settings { max_flows: 4, ..Settings::default() };
    let mut rig = Rig::with(1, &[Interface::default(); 3], settings);
    let (guarded, friend) = (rig.address(SERVER, 9), rig.address(2, 0).ip());
    rig.nodes[SERVER].tcp.listen(guarded, 0, Arc::new(move |peer| peer == friend)).unwrap();
    (0..3).for_each(|_| rig.open(2));
    for port in [8, 9] {
        rig.connect_to(CLIENT, rig.address(SERVER, port));
        rig.run_until(us(60), |rig| rig.status(CLIENT) == REFUSED);
    }
    rig.connect_to(2, guarded);
    rig.run_until(us(100), |rig| rig.flows(SERVER) == 4);
    rig.connect(CLIENT);
    rig.run_until(us(60), |rig| rig.status(CLIENT) == REFUSED);
    let (now, local) = (rig.now(), rig.address(2, 1));
    let error = rig.nodes[2].tcp.connect(now, local, guarded, 0).unwrap_err();
    assert_eq!(error.to_string(), "the limit of 4 TCP connections is reached");
}

#[test]
fn unusable_addresses_are_errors() {
    let mut rig = Rig::connected();
    let (local, remote) = rig.nodes[CLIENT].tcp.ends(rig.end(CLIENT).flow);
    let tcp = &mut rig.nodes[CLIENT].tcp;
    let mut connect = |remote| tcp.connect(Time(0), local, remote, 0).unwrap_err().kind();
    assert_eq!(connect(remote), ErrorKind::AddrInUse);
    for remote in ["[2001:db8::1]:1", "0.0.0.0:1", "224.0.0.1:1", "192.0.2.1:0"] {
        assert_eq!(connect(remote.parse().unwrap()), ErrorKind::InvalidInput);
    }
    let again = rig.nodes[SERVER].tcp.listen(([0; 4], PORT).into(), 0, Arc::new(|_| true));
    assert_eq!(again.unwrap_err().kind(), ErrorKind::AddrInUse);
}

#[test]
fn a_port_stays_steered_until_its_last_flow_is_gone() {
    let mut rig = Rig::connected();
    rig.nodes[SERVER].tcp.unlisten(SocketAddr::from(([0; 4], PORT)));
    rig.send(CLIENT, 100_000);
    rig.deliver(ms(1));
    let flow = rig.end(SERVER).flow;
    rig.nodes[SERVER].tcp.abort(flow);
    let received = rig.nodes[SERVER].tcp.port().counters().received;
    rig.connect(CLIENT);
    rig.run_until(us(60), |rig| rig.status(CLIENT) == REFUSED);
    assert_eq!(rig.nodes[SERVER].tcp.port().counters().received, received);
}

impl crate::tcp::KernelSocket for () {}

#[test]
fn a_released_flow_delivers_discards_and_then_lets_go() {
    let mut rig = Rig::connected();
    let (guard, flow) = (Arc::new(()), rig.end(CLIENT).flow);
    rig.nodes[CLIENT].tcp.hold(flow, guard.clone());
    rig.program(CLIENT, |end| (end.records, end.to_send) = (Records::None, 500_000));
    rig.release(CLIENT);
    assert!(rig.nodes[CLIENT].tcp.is_lingering());
    rig.run_until(ms(1), |rig| !rig.nodes[CLIENT].tcp.is_lingering());
    assert!(rig.end(SERVER).received == 500_000 && rig.stream(SERVER).peer_closed());
    rig.program(SERVER, |end| (end.to_send, end.closes) = (4 << 20, true));
    rig.run_until(ms(5), |rig| rig.end(SERVER).sent == 4 << 20 && rig.stream(SERVER).is_drained());
    rig.release(SERVER);
    assert_eq!((rig.flows(SERVER), Arc::strong_count(&guard)), (0, 2));
    rig.run_for(ms(1001));
    assert_eq!((rig.flows(CLIENT), Arc::strong_count(&guard)), (0, 1));
    assert!(rig.nodes.iter().all(|node| node.tcp.deadline() == Time::NEVER));
}

#[test]
fn a_released_flow_resets_a_peer_that_never_reads() {
    let mut rig = Rig::connected();
    rig.program(SERVER, |end| end.read_limit = 0);
    rig.send(CLIENT, 2_000_000);
    rig.run_for(ms(1));
    rig.release(CLIENT);
    rig.run_for(ms(10_001));
    assert!(rig.flows(CLIENT) == 0 && !rig.nodes[CLIENT].tcp.is_lingering());
    assert_eq!(rig.status(SERVER), StreamStatus::Failed(StreamError::Reset));
}

#[test]
fn bytes_before_a_reset_stay_readable() {
    let mut rig = Rig::connected();
    rig.program(SERVER, |end| end.read_limit = 0);
    rig.send(CLIENT, 5000);
    rig.run_for(us(1));
    let flow = rig.end(CLIENT).flow;
    rig.nodes[CLIENT].tcp.abort(flow);
    rig.run_for(ms(500));
    assert_eq!(rig.status(SERVER), StreamStatus::Failed(StreamError::Reset));
    rig.program(SERVER, |end| end.read_limit = u64::MAX);
    assert_eq!(rig.end(SERVER).received, 5000);
    assert!(rig.stream(SERVER).reserve(1).is_none() && !rig.stream(SERVER).peer_closed());
}

#[test]
fn the_same_addresses_can_be_used_again_at_once() {
    for closer in [CLIENT, SERVER] {
        let mut rig = Rig::connected();
        let (local, remote) = rig.nodes[CLIENT].tcp.ends(rig.end(CLIENT).flow);
        for node in [closer, 1 - closer] {
            rig.release(node);
            rig.run_for(ms(1));
        }
        assert_eq!(rig.flows(closer), 1, "TIME-WAIT");
        let now = rig.now();
        let flow = rig.nodes[CLIENT].tcp.connect(now, local, remote, 0).unwrap();
        rig.nodes[CLIENT].ends[0].flow = flow;
        rig.nodes[CLIENT].ends[0].gone = false;
        rig.run_until(us(100), |rig| rig.nodes[SERVER].ends.len() == 2);
    }
}

#[test]
fn both_ends_may_close_at_the_same_moment() {
    let mut rig = Rig::connected();
    let log = rig.watch();
    [CLIENT, SERVER].into_iter().for_each(|node| rig.release(node));
    rig.run_until(ms(1001), |rig| rig.flows(CLIENT) + rig.flows(SERVER) == 0);
    for node in [CLIENT, SERVER] {
        assert_eq!(
            log.from(node).iter().map(|it| it.header.has(FIN)).collect::<Vec<_>>(),
            [true, false]
        );
    }
}
