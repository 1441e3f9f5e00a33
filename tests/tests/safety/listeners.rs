//! Whom a listener takes, and what is left when it closes.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};

use lab::{Link, PATIENCE, Pair};
use placewire::{Buffer, Transport};

use crate::common::*;

#[test]
fn a_named_interface_confines_a_listener() {
    let net = Pair::new(Link::default());
    Link::default().connect((&net.a, "eth1"), (&net.b, "eth1"));
    net.a.ip("address add 203.0.113.1/24 dev eth1");
    net.b.ip("address add 203.0.113.2/24 dev eth1");
    let a = Side::new(&net.a, Transport::Kernel);
    for transport in
        [Transport::Auto, Transport::Packet, Transport::Xdp, Transport::Kernel, Transport::Mptcp]
    {
        let b = Side::with(&net.b, builder(transport).interface("eth0"));
        let listener = b.listen(Ipv4Addr::UNSPECIFIED);
        let at = |ip: [u8; 4]| SocketAddr::from((ip, listener.address().port()));
        let intruder = a.end();
        net.a.run(|| {
            intruder.start_connect(at([203, 0, 113, 2]), ()).unwrap();
            lab::wait_until("the refusal", || {
                assert!(listener.poll().is_none(), "{transport} took a peer on another interface");
                intruder.error().is_some()
            });
        });
        // The interface's own host is no stranger.
        for side in [&a, &b] {
            let (client, server) = (side.end(), b.end());
            side.host.run(|| client.start_connect(at(net.b.v4.octets()), ())).unwrap();
            server.accept(&listener);
            client.wait_connected().unwrap();
        }
    }
}

#[test]
fn a_closed_listeners_port_is_the_kernels_at_once_and_its_connections_live_on() {
    for transport in [Transport::Auto, Transport::Xdp] {
        let net = Pair::new(Link::default());
        let (a, b) = (Side::new(&net.a, Transport::Kernel), Side::new(&net.b, transport));
        let (listener, client, server) = (b.listen(net.b.v4), a.end(), b.end());
        a.join(&client, &listener, &server);
        assert_ne!(server.transport(), Transport::Kernel);
        let address = listener.address();
        drop(listener);

        let successor = net.b.run(|| TcpListener::bind(address)).unwrap();
        let peer = net.a.run(|| TcpStream::connect_timeout(&address, PATIENCE)).unwrap();
        assert_eq!(successor.accept().unwrap().1, peer.local_addr().unwrap());
        let region = b.share(Buffer::zeroed(MIB));
        client.write_and_read_back(region.span(), 0);
    }
}
