//! `placewire info`: which transports work on each interface. It changes nothing.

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
    interfaces.iter().try_for_each(show)?;
    print("shm needs no interface: auto takes it for a peer that is placewire on this host")?;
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

fn show(interface: &InterfaceReport) -> Result<()> {
    let InterfaceReport { name, mtu, queues, .. } = interface;
    let mut facts = addresses(interface);
    facts.push(format!("MTU {mtu}"));
    facts.push(format!("{queues} queue{}", if *queues == 1 { "" } else { "s" }));
    facts.extend(link_gbps(interface).map(|speed| format!("{speed} Gb/s")));
    print(format_args!("{name}: {}", facts.join(", ")))?;
    for (transport, result) in &interface.transports {
        match result {
            Ok(()) if best(interface) == Some(*transport) => {
                print(format_args!("  {transport:7} yes, and auto takes it"))?;
            }
            Ok(()) => match interface.auto.as_ref().filter(|_| *transport == Transport::Packet) {
                Some(auto) => {
                    print(format_args!(
                        "  {transport:7} yes, by name; under auto, {}",
                        auto.reason()
                    ))?;
                }
                None => print(format_args!("  {transport:7} yes"))?,
            },
            Err(cause) => print(format_args!("  {transport:7} no: {cause}"))?,
        }
    }
    print("")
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
        "link_gbps": link_gbps(interface),
        "auto": best(interface).map(|transport| transport.to_string()),
        "transports": transports.collect::<Map<_, _>>(),
    })
}
