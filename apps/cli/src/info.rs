//! `placewire info`: which transports work on each interface. It changes nothing.

use std::net::IpAddr;

use placewire::{InterfaceReport, Transport, TransportChoice};
use serde_json::{Map, Value, json};

use crate::failure::Result;
use crate::output::{print, print_json};

#[derive(clap::Args)]
pub struct Arguments {
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (interfaces, has_dpdk) = (placewire::survey()?, cfg!(feature = "dpdk"));
    if arguments.json {
        return print_json(&json!({
            "version": env!("CARGO_PKG_VERSION"),
            "dpdk": has_dpdk,
            "interfaces": interfaces.iter().map(to_json).collect::<Vec<_>>(),
        }));
    }
    for interface in &interfaces {
        describe(interface, addresses(interface))
            .into_iter()
            .chain(advice(interface))
            .chain([String::new()])
            .try_for_each(print)?;
    }
    print(
        "shm needs no interface: auto takes it for a peer that is placewire in this network namespace",
    )?;
    print(if has_dpdk {
        "dpdk is built in: name a port with --dpdk 'EAL ARGS' and --address CIDR"
    } else {
        "dpdk is not built in: install libdpdk-dev, and build with `--features dpdk`"
    })
}

fn addresses(interface: &InterfaceReport) -> Vec<String> {
    interface.addresses.iter().map(ToString::to_string).collect()
}

/// The transport that `auto` would try.
fn best(interface: &InterfaceReport) -> Option<Transport> {
    interface.auto.as_ref().map(TransportChoice::transport)
}

pub fn link_gbps(interface: &InterfaceReport) -> Option<f64> {
    interface.speed_mbps.map(|megabits| f64::from(megabits) / 1000.0)
}

/// The first line starts with `facts`.
pub fn describe(interface: &InterfaceReport, mut facts: Vec<String>) -> Vec<String> {
    let InterfaceReport { name, mtu, queues, .. } = interface;
    facts.push(format!("MTU {mtu}"));
    facts.push(format!("{queues} queue{}", if *queues == 1 { "" } else { "s" }));
    facts.extend(link_gbps(interface).map(|speed| format!("{speed} Gb/s")));
    facts.extend(interface.driver.as_ref().map(|driver| format!("driver {driver}")));
    let mut lines = vec![format!("{name}: {}", facts.join(", "))];
    for (transport, result) in &interface.transports {
        let verdict = match (result, &interface.auto) {
            (Ok(()), _) if best(interface) == Some(*transport) && is_loopback(interface) => {
                "yes, and auto takes it unless shm reaches the peer".into()
            }
            (Ok(()), _) if best(interface) == Some(*transport) => "yes, and auto takes it".into(),
            (Ok(()), _) if *transport == Transport::Xdp && may_be_reset(interface) => {
                "yes, by name; attaching may reset the link".into()
            }
            (Ok(()), Some(auto)) if *transport == Transport::Packet => {
                format!("yes, by name; under auto, {}", auto.reason())
            }
            (Ok(()), _) => "yes".into(),
            (Err(cause), _) => format!("no: {cause}"),
        };
        lines.push(format!("  {transport:7} {verdict}"));
    }
    lines
}

/// The lines that follow [`describe`]'s.
pub fn advice(interface: &InterfaceReport) -> impl Iterator<Item = String> {
    let who = if rustix::process::geteuid().is_root() { "" } else { ", as root" };
    interface.advice.iter().map(move |advice| format!("  faster: {advice}{who}"))
}

fn is_loopback(interface: &InterfaceReport) -> bool {
    interface.addresses.iter().any(IpAddr::is_loopback)
}

/// Whether attaching `xdp` may take the link down.
pub fn may_be_reset(interface: &InterfaceReport) -> bool {
    interface.driver.as_deref() != Some("veth")
}

fn to_json(interface: &InterfaceReport) -> Value {
    let transports = interface.transports.iter().map(|(transport, result)| {
        let reason = result.as_ref().err().map(ToString::to_string);
        (transport.to_string(), json!({"works": result.is_ok(), "reason": reason}))
    });
    json!({
        "name": interface.name,
        "addresses": addresses(interface),
        "mtu": interface.mtu,
        "queues": interface.queues,
        "driver": interface.driver,
        "advice": interface.advice,
        "link_gbps": link_gbps(interface),
        "auto": best(interface).map(|transport| transport.to_string()),
        "transports": transports.collect::<Map<_, _>>(),
    })
}
