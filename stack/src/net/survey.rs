//! Which transports would work on each of the host's interfaces.

use std::net::IpAddr;

use placewire_nic::host::Interface;

use super::advice::advice;
use super::bypass::ports;
use super::interfaces::{assess_ip, interfaces};
use super::kernel::mptcp;
use super::sctp;
use super::select::passed_over;
use crate::{Error, ErrorKind, Result, Transport, TransportChoice};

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
    let all = interfaces()?;
    Ok(all.iter().map(|interface| report(interface, &all)).collect())
}

fn report(interface: &Interface, all: &[Interface]) -> InterfaceReport {
    let of_its_own = assess_member(interface, all);
    let with_ip =
        |works: Result<()>| of_its_own.clone().and(works).and_then(|()| assess_ip(interface));
    let xdp = with_ip(ports::assess(Transport::Xdp, interface));
    InterfaceReport {
        auto: assess_ip(interface).ok().map(|()| match ports::assess(Transport::Auto, interface) {
            Ok(()) => TransportChoice::new(Transport::Packet, "after the kernel's handshake"),
            Err(cause) => passed_over(cause),
        }),
        advice: advice(interface, xdp.is_ok()),
        transports: vec![
            (Transport::Packet, with_ip(ports::assess(Transport::Packet, interface))),
            (Transport::Xdp, xdp),
            (Transport::Kernel, with_ip(Ok(()))),
            (Transport::Mptcp, with_ip(mptcp::assess())),
            (Transport::Sctp, with_ip(sctp::is_loaded())),
        ],
        driver: interface.driver.clone(),
        name: interface.name.clone(),
        addresses: interface.addresses.clone(),
        mtu: interface.mtu,
        queues: interface.receive_queues,
        speed_mbps: interface.speed,
    }
}

/// An address would not help a member of a bond or a bridge. Those of a VRF keep their own.
fn assess_member(interface: &Interface, all: &[Interface]) -> Result<()> {
    let master = all.iter().find(|it| Some(it.index) == interface.master);
    match master.filter(|it| it.kind.as_deref() != Some("vrf") && interface.addresses.is_empty()) {
        None => Ok(()),
        Some(Interface { name, .. }) => {
            let text = format!("{} is a member of {name}: use {name}", interface.name);
            Err(Error::new(ErrorKind::AddressNotAvailable, text))
        }
    }
}
