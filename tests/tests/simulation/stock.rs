//! Why our TCP is not smoltcp's socket. Each test shows one defect on stock sockets, so it fails
//! once a release of smoltcp has mended that.

use std::mem;
use std::net::{IpAddr, SocketAddr};

use smoltcp::socket::tcp::{CongestionControl, State};
use smoltcp::time::Instant;
use smoltcp::wire::{Ipv4Packet, TcpPacket};

use crate::stock_host::{Packet, StockHost};

const MSS: usize = 1460;
const PORT: u16 = 7000;
const START: Instant = Instant::ZERO;
const AN_HOUR_LATER: Instant = Instant::from_millis_const(3_600_000);

fn address(number: u8) -> IpAddr {
    [192, 0, 2, number].into()
}

fn host(number: u8) -> StockHost {
    StockHost::new(address(number), MSS + 40, 32 << 10, number.into())
}

fn server() -> StockHost {
    let mut server = host(1);
    server.socket().listen(PORT).unwrap();
    server
}

fn client(number: u8) -> StockHost {
    let mut client = host(number);
    client.connect(SocketAddr::new(address(1), PORT), PORT);
    client
}

/// Gives `packets` to `host`, and returns all that it then sends.
fn poll(host: &mut StockHost, now: Instant, packets: &[Packet]) -> Vec<Packet> {
    host.queues.incoming.extend(packets.iter().cloned());
    host.receive(now);
    host.transmit(now);
    mem::take(&mut host.queues.outgoing)
}

fn send(host: &mut StockHost, len: usize) -> Vec<Packet> {
    assert_eq!(host.socket().send_slice(&vec![7; len]), Ok(len));
    poll(host, START, &[])
}

/// Joins the two by a link that loses nothing, from the start until `end`.
fn run(a: &mut StockHost, b: &mut StockHost, end: Instant) {
    let (mut now, mut to_a, mut to_b) = (START, Vec::new(), Vec::new());
    while now <= end {
        (to_b, to_a) = (poll(a, now, &to_a), poll(b, now, &to_b));
        if to_a.is_empty() && to_b.is_empty() {
            let Some(next) = a.deadline(now).into_iter().chain(b.deadline(now)).min() else {
                break;
            };
            now = now.max(next);
        }
    }
}

fn connected() -> (StockHost, StockHost) {
    let (mut a, mut b) = (client(2), server());
    run(&mut a, &mut b, START);
    for host in [&mut a, &mut b] {
        assert_eq!(host.socket().state(), State::Established);
        host.socket().set_ack_delay(None);
        host.socket().set_nagle_enabled(false);
    }
    (a, b)
}

#[test]
fn one_loss_costs_a_second_and_all_that_followed_it() {
    let (mut a, mut b) = connected();
    let sent = send(&mut a, 3 * MSS);
    let sacks = poll(&mut b, START, &sent[1..]);
    assert_eq!((sent.len(), sacks.len()), (3, 2));
    assert!(poll(&mut a, START, &sacks).is_empty());
    assert_eq!(a.deadline(START), Some(Instant::from_secs(1)));
    assert_eq!(poll(&mut a, Instant::from_secs(1), &[]), sent);
}

/// After the timeout each end's ACKs carry a rewound sequence number, and the other discards them.
#[test]
fn two_senders_that_time_out_together_livelock() {
    let unacknowledged = |control| {
        let (mut a, mut b) = connected();
        let [to_b, to_a] = [&mut a, &mut b].map(|host| {
            host.socket().set_congestion_control(control);
            send(host, 10 * MSS)
        });
        let lost_acks = [poll(&mut a, START, &to_a), poll(&mut b, START, &to_b)];
        assert!(lost_acks.iter().all(|acks| !acks.is_empty()));
        run(&mut a, &mut b, AN_HOUR_LATER);
        [a.socket().send_queue(), b.socket().send_queue()]
    };
    assert_eq!(unacknowledged(CongestionControl::None), [0; 2]);
    assert_eq!(unacknowledged(CongestionControl::Reno), [10 * MSS; 2]);
}

#[test]
fn a_fast_retransmission_that_the_device_refuses_hangs() {
    let delivered = |is_full| {
        let (mut a, mut b) = connected();
        let duplicate_acks = poll(&mut b, START, &send(&mut a, 6 * MSS)[1..]);
        a.queues.is_full = is_full;
        b.queues.incoming.extend(poll(&mut a, START, &duplicate_acks));
        a.queues.is_full = false;
        run(&mut a, &mut b, AN_HOUR_LATER);
        b.socket().recv_queue()
    };
    assert_eq!([delivered(false), delivered(true)], [6 * MSS, 0]);
}

/// The fast retransmission finds no byte to send, and stops the timer all the same.
#[test]
fn a_lost_fin_is_never_resent_after_three_duplicate_acks() {
    let state_of_peer = |duplicates| {
        let (mut a, mut b) = connected();
        let ack = poll(&mut b, START, &send(&mut a, 1));
        a.socket().close();
        assert_eq!(poll(&mut a, START, &ack).len(), 1, "the FIN, which is lost");
        b.queues.incoming.extend(poll(&mut a, START, &vec![ack[0].clone(); duplicates]));
        run(&mut a, &mut b, AN_HOUR_LATER);
        b.socket().state()
    };
    assert_eq!([state_of_peer(2), state_of_peer(3)], [State::CloseWait, State::Established]);
}

/// RFC 9293 §3.10.7.4 ignores only the ACK field of such a segment.
#[test]
fn new_bytes_with_an_older_ack_are_discarded() {
    let (mut a, mut b) = connected();
    let overtaken = send(&mut a, 100);
    let newer_ack = poll(&mut a, START, &send(&mut b, 100));
    poll(&mut b, START, &[newer_ack, overtaken].concat());
    assert_eq!((b.socket().send_queue(), b.socket().recv_queue()), (0, 0));
}

/// RFC 5961 §3.2 asks for the exact sequence number.
#[test]
fn any_reset_in_the_window_closes() {
    let (mut a, mut b) = connected();
    let mut packets = send(&mut a, 1);
    let mut ip = Ipv4Packet::new_unchecked(&mut packets[0]);
    let mut tcp = TcpPacket::new_unchecked(ip.payload_mut());
    tcp.set_seq_number(tcp.seq_number() + 20_000);
    tcp.set_psh(false);
    tcp.set_rst(true);
    tcp.fill_checksum(&address(2).into(), &address(1).into());
    poll(&mut b, START, &packets);
    assert_eq!(b.socket().state(), State::Closed);
}

#[test]
fn a_listener_has_no_backlog() {
    let (mut server, mut first, mut second) = (server(), client(2), client(3));
    poll(&mut server, START, &poll(&mut first, START, &[]));
    let answer = poll(&mut server, START, &poll(&mut second, START, &[]));
    poll(&mut second, START, &answer);
    assert_eq!(server.socket().state(), State::SynReceived);
    assert_eq!(second.socket().state(), State::Closed);
}

#[test]
fn unread_bytes_are_erased_when_time_wait_ends() {
    let (mut a, mut b) = connected();
    a.socket().close();
    run(&mut a, &mut b, START);
    b.socket().send_slice(&[7; 100]).unwrap();
    b.socket().close();
    run(&mut a, &mut b, START);
    assert_eq!((a.socket().state(), a.socket().recv_queue()), (State::TimeWait, 100));
    poll(&mut a, Instant::from_secs(10), &[]);
    assert_eq!(a.socket().recv_queue(), 0);
}
