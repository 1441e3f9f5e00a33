//! The pcap file of a port, as tshark reads it.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::mpsc;

use lab::{Link, Pair, Pcap};
use placewire_nic::{Capture, Port, Recorder};

use crate::rig::*;

#[test]
fn both_directions_are_in_the_file_while_the_port_is_open() {
    let net = Pair::new(Link::default().mtu(9000).offloads_off());
    let file = tempfile::NamedTempFile::new().unwrap();
    let (port, out) = (Box::new(open(&net.a)), file.reopen().unwrap());
    let mut port = Capture::new(port, Recorder::new(out, |error| panic!("{error}")).unwrap());
    port.steer((net.a.v4, PORT).into(), None).unwrap();
    port.reserve(100).expect("room for a frame that is never sent");
    receive_from_kernel(&mut port, &net.b, (net.a.v4, PORT).into(), 100_000);

    let (pcap, counters) = (Pcap::open(file.path()), port.counters());
    let rows = pcap.fields("tcp", &["ip.src", "frame.len"]);
    let from = |source: &str| rows.iter().filter(|row| row[0] == source).count() as u64;
    assert_eq!((from("192.0.2.1"), from("192.0.2.2")), (counters.sent, counters.received));
    assert!(rows.iter().any(|row| row[1] == "9014"));
}

#[test]
fn a_failing_file_is_reported_once_and_the_port_carries_on() {
    let net = Pair::new(Link::default());
    let full = File::options().write(true).open("/dev/full").unwrap();
    assert!(Recorder::new(full, drop).is_err());

    let (reader, writer) = std::os::unix::net::UnixStream::pair().unwrap();
    let (report, reports) = mpsc::channel();
    let on_failure = move |error: std::io::Error| report.send(error.kind()).unwrap();
    let file = File::from(OwnedFd::from(writer));
    let mut a = Capture::new(Box::new(open(&net.a)), Recorder::new(file, on_failure).unwrap());
    reader.shutdown(std::net::Shutdown::Read).unwrap();
    let mut b = open(&net.b);
    let flow = Flow::between(&a, &mut b);
    for frame in (0..3).map(|number| flow.frame(number, 100)) {
        send(&mut a, &frame);
        assert_eq!(receive(&mut b), [frame]);
    }
    assert_eq!(Vec::from_iter(reports.try_iter()), [std::io::ErrorKind::BrokenPipe]);
}
