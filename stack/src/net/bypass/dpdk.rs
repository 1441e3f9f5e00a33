//! The settings of a DPDK port, and its opening.

use std::net::IpAddr;

use placewire_nic::Port;

use crate::{Error, Result, Subnet};

/// A DPDK port for [`EndpointBuilder::dpdk`](crate::EndpointBuilder::dpdk). It needs the cargo
/// feature `dpdk`, and a process can have one at a time.
///
/// The port gets a tap interface, through which the kernel sees all traffic but ours.
#[derive(Clone, Debug)]
#[must_use]
#[cfg_attr(not(feature = "dpdk"), expect(dead_code))]
pub struct Dpdk {
    eal_arguments: String,
    address: Option<Subnet>,
    gateway: Option<IpAddr>,
    mtu: Option<usize>,
}

impl Dpdk {
    /// DPDK's own arguments, quoted as for a shell. They have to name exactly one port.
    pub fn new(eal_arguments: impl Into<String>) -> Self {
        Self { eal_arguments: eal_arguments.into(), address: None, gateway: None, mtu: None }
    }

    /// The address to give the port, with its prefix: `192.0.2.1/24`.
    pub fn address(self, address: Subnet) -> Self {
        Self { address: Some(address), ..self }
    }

    /// The router for peers outside the port's subnet.
    pub fn gateway(self, gateway: IpAddr) -> Self {
        Self { gateway: Some(gateway), ..self }
    }

    /// The port's MTU. Default: 1,500.
    pub fn mtu(self, mtu: usize) -> Self {
        Self { mtu: Some(mtu), ..self }
    }

    /// Returns the port, the index of its tap, and what it runs on.
    #[cfg(feature = "dpdk")]
    pub(in crate::net) fn open(&self) -> Result<(Box<dyn Port>, u32, String)> {
        use placewire_nic::dpdk::{DpdkPort, DpdkSettings};

        let address = self.address.map(|subnet| (subnet.address(), subnet.prefix()));
        let settings = DpdkSettings {
            eal_arguments: self.eal_arguments.clone(),
            address,
            gateway: self.gateway,
            mtu: self.mtu,
        };
        let port = DpdkPort::open(&settings)
            .map_err(|error| Error::new(crate::ErrorKind::of(error.kind()), error.to_string()))?;
        let (tap, mode) = (port.interface(), port.mode());
        Ok((Box::new(port), tap, mode))
    }

    #[cfg(not(feature = "dpdk"))]
    pub(in crate::net) fn open(&self) -> Result<(Box<dyn Port>, u32, String)> {
        Err(Self::missing())
    }

    /// Why [`Transport::Dpdk`](crate::Transport::Dpdk) has no port.
    pub(crate) fn missing() -> Error {
        if cfg!(feature = "dpdk") {
            return Error::invalid("the dpdk transport needs the EAL arguments that name its port");
        }
        let text = "this build has no DPDK; build with the feature `dpdk`";
        Error::fixed(crate::ErrorKind::Unsupported, text)
    }
}
