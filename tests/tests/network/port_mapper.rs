//! The port mapper protocol, against a scripted mapper. The interop suite has the real one.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::time::Duration;

use lab::{Link, PATIENCE, Pair};
use placewire::{ErrorKind, Transport};

use crate::common::*;

const MAPPER: u16 = 3935;

fn version(address: IpAddr) -> u8 {
    if address.is_ipv4() { 4 } else { 6 }
}

#[test]
fn a_listener_on_a_mapped_port_is_found() {
    let net = Pair::new(Link::default());
    let far = Side::new(&net.b, Transport::Kernel);
    for (transport, address) in
        [(Transport::Auto, IpAddr::from(net.b.v4)), (Transport::Xdp, net.b.v6.into())]
    {
        let (near, listener) = (Side::new(&net.a, transport), far.listen(address));
        let mapper = net.b.run(|| UdpSocket::bind((address, MAPPER))).unwrap();
        mapper.set_read_timeout(Some(PATIENCE)).unwrap();
        let (client, server) = (near.end(), far.end());
        net.a.run(|| client.start_connect(SocketAddr::new(address, 7000), ())).unwrap();

        let mut message = [0; 100];
        let (len, from) = mapper.recv_from(&mut message).unwrap();
        assert_eq!(
            (len, message[0], &message[4..6]),
            (64, version(address), &7000u16.to_be_bytes()[..])
        );
        message[0] |= 0x10;
        message[4..6].copy_from_slice(&listener.address().port().to_be_bytes());
        mapper.send_to(&message[..48], from).unwrap();
        assert_eq!((mapper.recv(&mut message).unwrap(), message[0]), (48, 0x20 | version(address)));
        server.accept(&listener);
        assert_eq!(client.wait_connected().unwrap().remote, listener.address());
    }
}

#[test]
fn a_refusal_stands_whether_the_mapper_is_absent_or_silent() {
    let net = Pair::new(Link::default());
    let near = Side::new(&net.a, Transport::Auto);
    let refusal =
        || net.a.run(|| near.end().connect((net.b.v4, 7000).into(), ())).unwrap_err().kind();
    assert_eq!(refusal(), ErrorKind::Refused);
    let _silent = net.b.run(|| UdpSocket::bind((net.b.v4, MAPPER))).unwrap();
    assert_eq!(refusal(), ErrorKind::Refused);
}

#[test]
fn a_listener_answers_for_its_own_port_and_its_allowed_peers_alone() {
    let net = Pair::new(Link::default());
    net.a.ip("address add 192.0.2.9/24 dev eth0");
    let allowed =
        [IpAddr::from(net.a.v4), net.a.v6.into()].map(|it| it.to_string().parse().unwrap());
    let far = Side::with(&net.b, builder(Transport::Auto).allow(allowed[0]).allow(allowed[1]));
    let listener = far.listen([0u16; 8]);
    let port = listener.address().port();
    let _iwpmd_can_still_start = net.b.run(|| UdpSocket::bind(("::", MAPPER))).unwrap();
    let ask = |from: IpAddr, to: IpAddr, port: u16, len: usize, patience| {
        let socket = net.a.run(|| UdpSocket::bind((from, 0))).unwrap();
        socket.set_broadcast(true).unwrap();
        let mut request = [7; 64];
        request[0] = version(to);
        request[4..6].copy_from_slice(&port.to_be_bytes());
        socket.send_to(&request[..len], (to, MAPPER)).unwrap();
        socket.set_read_timeout(Some(patience)).unwrap();
        let mut answer = [0; 100];
        let len = socket.recv(&mut answer).ok()?;
        Some((len, answer[0], answer[4..48] == request[4..48]))
    };
    let (ours, theirs, brief) = (net.a.v4.into(), net.b.v4.into(), Duration::from_millis(200));
    assert_eq!(ask(ours, theirs, port, 64, PATIENCE), Some((48, 0x14, true)));
    assert_eq!(ask(net.a.v6.into(), net.b.v6.into(), port, 64, PATIENCE), Some((48, 0x16, true)));
    assert_eq!(ask(ours, theirs, port ^ 1, 64, brief), None);
    assert_eq!(ask(ours, [192, 0, 2, 255].into(), port, 64, brief), None);
    assert_eq!(ask(ours, theirs, port, 47, brief), None);
    assert_eq!(ask([192, 0, 2, 9].into(), theirs, port, 64, brief), None);
}
