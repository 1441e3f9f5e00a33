//! ECN against the kernel's TCP, through a router that marks.

use lab::{Capture, Host, Link, Routed};
use placewire::{Buffer, Transport};

use crate::common::*;

fn counter(host: &Host, name: &str) -> u64 {
    let line = host.sh(&format!("nstat -asz {name} | tail -1"));
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

#[test]
fn each_end_echoes_the_others_marks_and_answers_its_echoes() {
    for (transport, we_connect) in [
        (Transport::Packet, true),
        (Transport::Xdp, false),
        (Transport::Auto, true),
        (Transport::Auto, false),
    ] {
        let net = Routed::new(Link::default());
        net.router.nft(
            "table ip lab { chain mark_some { type filter hook forward priority 0
                 ip ecn ect0 numgen inc mod 8 0 ip ecn set ce
             }; }\n",
        );
        for node in [&net.a, &net.b] {
            node.sysctl("net/ipv4/tcp_ecn", "1");
        }
        // BBR would ignore the echoes.
        net.b.ip("route change default via 198.51.100.254 congctl reno");
        let capture = Capture::start(&net.router, "to-b");
        let (ours, linux) = (Side::new(&net.a, transport), Side::new(&net.b, Transport::Kernel));
        let (near, _far) = match we_connect {
            true => ours.connect(&linux, net.b.v4),
            false => {
                let (far, near) = linux.connect(&ours, net.a.v4);
                (near, far)
            }
        };
        assert_ne!(near.transport(), Transport::Kernel);
        let region = linux.share(Buffer::zeroed(MIB));
        near.write_and_read_back(region.span(), 0);

        let (pcap, case) = (capture.finish(), format!("{transport}, connecting: {we_connect}"));
        for from in [net.a.v4, net.b.v4] {
            for flag in ["ece", "cwr"] {
                let filter =
                    format!("ip.src == {from} && tcp.flags.syn == 0 && tcp.flags.{flag} == 1");
                assert!(pcap.count(&filter) > 0, "{case}: {filter}");
            }
        }
        let bare = format!("ip.src == {} && tcp.len == 0 && ip.dsfield.ecn != 0", net.a.v4);
        assert_eq!(pcap.count(&bare), 0, "{case}");
        assert!(counter(&net.b, "TcpExtTCPDeliveredCE") > 0, "{case}");
    }
}
