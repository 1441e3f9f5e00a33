//! Our own TCP on one interface.

use placewire_nic::host::{HostRoutes, Interface};
use placewire_nic::takeover::TcpMonitor;
use placewire_nic::{Port, Routes};
use placewire_sys::Time;

use crate::net::timing::PORT_NAP;
use crate::tcp::{Settings, Tcp};
use crate::{Error, Result, Transport, TransportChoice};

/// What a TCP runs on.
pub(in crate::net) struct Attachment {
    pub(in crate::net) port: Box<dyn Port>,
    pub(in crate::net) routes: Box<dyn Routes>,
    pub(in crate::net) monitor: Option<Box<dyn TcpMonitor>>,
    pub(in crate::net) interface: u32,
    pub(in crate::net) name: String,
    pub(in crate::net) choice: TransportChoice,
}

impl Attachment {
    pub(in crate::net) fn new(
        transport: Transport,
        interface: &Interface,
        port: Box<dyn Port>,
        mode: &str,
    ) -> Result<Self> {
        let routes = HostRoutes::open(interface.index).map_err(|error| {
            Error::system(format_args!("follow the routes of {}", interface.name), error)
        })?;
        let choice = TransportChoice::new(transport, format!("{}, {mode}", interface.name));
        let (routes, name) = (Box::new(routes), interface.name.clone());
        Ok(Self { port, routes, monitor: None, interface: interface.index, name, choice })
    }
}

pub(in crate::net) struct Bypass {
    pub(in crate::net) tcp: Tcp,
    /// With one, the TCP makes no handshake, and only takes connections over.
    pub(in crate::net) monitor: Option<Box<dyn TcpMonitor>>,
    pub(in crate::net) interface: u32,
    pub(in crate::net) name: String,
    pub(in crate::net) choice: TransportChoice,
    last_look: Time,
    last_frame: Time,
}

impl Bypass {
    pub(in crate::net) fn new(attachment: Attachment, settings: Settings, seed: [u8; 32]) -> Self {
        let Attachment { port, routes, monitor, interface, name, choice } = attachment;
        let tcp =
            Tcp::new(port, routes, Settings { takes_over: monitor.is_some(), ..settings }, seed);
        Self { tcp, monitor, interface, name, choice, last_look: Time(0), last_frame: Time(0) }
    }

    #[inline]
    pub(in crate::net) fn receive(&mut self, now: Time) -> bool {
        let busy = self.tcp.receive(now);
        self.last_look = now;
        if busy {
            self.last_frame = now;
        }
        busy
    }

    #[inline]
    pub(in crate::net) fn deadline(&self) -> Time {
        if self.choice.transport() != Transport::Dpdk {
            return self.tcp.deadline();
        }
        let nap = ((self.last_look - self.last_frame) / 4).clamp(PORT_NAP[0], PORT_NAP[1]);
        self.tcp.deadline().min(self.last_look + nap)
    }
}
