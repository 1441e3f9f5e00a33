//! Which transports would work on each of the host's interfaces.

use std::net::IpAddr;

use placewire_nic::host::Interface;

use super::advice::advice;
use super::bypass::ports;
use super::interfaces::{assess_ip, interfaces};
use super::kernel::mptcp;
use super::sctp;
use super::select::passed_over;
use crate::{Result, Transport, TransportChoice};

/// One of the host's interfaces, and the transports that would work on it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct InterfaceReport {
    /// Such as `eth0`.
    pub name: String,
    /// The interface's own addresses.
    pub addresses: Vec<IpAddr>,
    /// Its MTU.
    pub mtu: usize,
    /// How many receive queues it has.
    pub queues: u32,
    /// The speed of its link in Mb/s, if that is known.
    pub speed_mbps: Option<u32>,
    /// Its driver, such as `virtio_net`.
    pub driver: Option<String>,
    /// The settings that would make it faster, each as a sentence with its command.
    pub advice: Vec<String>,
    /// Each transport but `Auto` and `Dpdk`, our own TCP first. An error tells the cause and the cure.
    pub transports: Vec<(Transport, Result<()>)>,
    /// What `Auto` would move a connection to that the host leaves unaltered, if any works.
    pub auto: Option<TransportChoice>,
}

/// Lists the interfaces of the calling thread's network namespace. It changes nothing.
///
/// # Errors
///
/// If the kernel will not list them, or the process is out of descriptors.
pub fn survey() -> Result<Vec<InterfaceReport>> {
    let port = |transport, interface: &Interface| {
        (transport, ports::assess(transport, interface).and_then(|()| assess_ip(interface)))
    };
    let report = |interface: Interface| InterfaceReport {
        auto: assess_ip(&interface).ok().map(|()| {
            match ports::assess(Transport::Auto, &interface) {
                Ok(()) => TransportChoice::new(Transport::Packet, "after the kernel's handshake"),
                Err(cause) => passed_over(cause),
            }
        }),
        transports: vec![
            port(Transport::Packet, &interface),
            port(Transport::Xdp, &interface),
            (Transport::Kernel, assess_ip(&interface)),
            (Transport::Mptcp, mptcp::assess().and_then(|()| assess_ip(&interface))),
            (Transport::Sctp, sctp::is_loaded().and_then(|()| assess_ip(&interface))),
        ],
        advice: advice(&interface),
        driver: interface.driver,
        name: interface.name,
        addresses: interface.addresses,
        mtu: interface.mtu,
        queues: interface.receive_queues,
        speed_mbps: interface.speed,
    };
    Ok(interfaces()?.into_iter().map(report).collect())
}
