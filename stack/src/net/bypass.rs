//! Our own TCP on one interface.

use std::time::Duration;

use placewire_nic::host::{HostRoutes, Interface};
use placewire_nic::takeover::Witness;
use placewire_nic::{Port, Routes};
use placewire_sys::Time;

use super::{Transport, TransportChoice};
use crate::tcp::{Settings, Tcp};
use crate::{Error, Result};

/// A port without a descriptor is looked at after naps that grow with its silence.
const SHORTEST_NAP: Duration = Duration::from_micros(50);
const LONGEST_NAP: Duration = Duration::from_millis(4);

/// What a TCP runs on.
pub(super) struct Attachment {
    pub(super) port: Box<dyn Port>,
    pub(super) routes: Box<dyn Routes>,
    pub(super) witness: Option<Box<dyn Witness>>,
    pub(super) interface: u32,
    pub(super) name: String,
    pub(super) choice: TransportChoice,
}

impl Attachment {
    pub(super) fn new(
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
        Ok(Self { port, routes, witness: None, interface: interface.index, name, choice })
    }
}

pub(super) struct Bypass {
    pub(super) tcp: Tcp,
    /// With one, the TCP makes no handshake, and only takes connections over.
    pub(super) witness: Option<Box<dyn Witness>>,
    pub(super) interface: u32,
    pub(super) name: String,
    pub(super) choice: TransportChoice,
    last_look: Time,
    last_frame: Time,
}

impl Bypass {
    pub(super) fn new(attachment: Attachment, settings: Settings, seed: [u8; 32]) -> Self {
        let Attachment { port, routes, witness, interface, name, choice } = attachment;
        let tcp =
            Tcp::new(port, routes, Settings { takes_over: witness.is_some(), ..settings }, seed);
        Self { tcp, witness, interface, name, choice, last_look: Time(0), last_frame: Time(0) }
    }

    #[inline]
    pub(super) fn receive(&mut self, now: Time) -> bool {
        let busy = self.tcp.receive(now);
        self.last_look = now;
        if busy {
            self.last_frame = now;
        }
        busy
    }

    #[inline]
    pub(super) fn deadline(&self) -> Time {
        if self.choice.transport() != Transport::Dpdk {
            return self.tcp.deadline();
        }
        let nap = ((self.last_look - self.last_frame) / 4).clamp(SHORTEST_NAP, LONGEST_NAP);
        self.tcp.deadline().min(self.last_look + nap)
    }
}
