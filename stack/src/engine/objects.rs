//! What an engine holds: links, queue pairs and listeners.

use std::collections::{BTreeSet, VecDeque};

use placewire_sys::Time;

use crate::iwarp::lower::{LowerLayer, StartupFrame};
use crate::iwarp::mpa::Mpa;
use crate::iwarp::rdmap::{Connection, Linger};
use crate::net::{Channel, Network, Origin, PortQuery, Service};
use crate::{ConnectionInfo, Error};

/// Names a link that may be gone, and its key reused, by the time the name is used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LinkId {
    /// First, so that the oldest link sorts first.
    pub(crate) serial: u64,
    pub(super) key: usize,
}

pub(super) enum Role {
    /// Accepted by a listener, and not answered yet.
    Incoming {
        listener: usize,
        request: Option<StartupFrame>,
    },
    /// Carries the queue pair with this key.
    Pair(usize),
    /// Plain TCP, which its handle reads and writes.
    Plain,
    Lingering(Linger),
}

/// Whether the peer's listener may be on another port than the one that was asked for.
pub(super) enum Mapping {
    Settled,
    AskIfRefused,
    Asked(Box<PortQuery>),
}

pub(super) struct Link {
    pub(super) id: LinkId,
    pub(super) channel: Channel,
    pub(super) role: Role,
    pub(super) mpa: Mpa,
    /// When an incoming or lingering link is given up.
    pub(super) expires: Time,
    pub(super) timer: Time,
    pub(super) scheduled: bool,
    pub(super) mapping: Mapping,
}

impl Link {
    /// The lower layer, and the role beside it.
    #[inline]
    pub(super) fn split<'a>(
        &'a mut self,
        network: &'a mut Network,
    ) -> (impl LowerLayer + use<'a>, &'a mut Role) {
        (network.lower(&self.channel, &mut self.mpa), &mut self.role)
    }

    pub(super) fn describe(&mut self, network: &mut Network) -> ConnectionInfo {
        let Channel { local, remote, choice, .. } = &self.channel;
        let mut info = ConnectionInfo::new(*local, *remote, choice.clone());
        network.describe(&self.channel, &mut info);
        info.note_framing(self.split(network).0.framing());
        info
    }
}

pub(super) struct Pair {
    pub(super) connection: Connection,
    pub(super) link: Option<usize>,
    /// What the link had to tell when it left.
    pub(super) last_info: Option<ConnectionInfo>,
    pub(super) origin: Origin,
}

pub(super) struct Listening {
    pub(super) id: u64,
    pub(super) service: Service,
    /// Connected, with no whole request yet. Oldest first.
    pub(super) silent: BTreeSet<LinkId>,
    /// For the program to take.
    pub(super) waiting: VecDeque<LinkId>,
    pub(super) last_failure: Option<Error>,
    /// An event is out that the program has not acted on.
    pub(super) announced: bool,
}
