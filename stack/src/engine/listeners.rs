//! Listeners, and the connections that they hold until the program answers.

use std::net::SocketAddr;

use placewire_sys::Time;

use super::objects::{Listening, Role};
use super::{Engine, LinkId};
use crate::iwarp::lower::LowerLayer;
use crate::iwarp::rdmap::{Linger, Offer, reject};
use crate::iwarp::wire::startup::Side;
use crate::net::{Channel, Families, Service};
use crate::queues::Topic;
use crate::stream::StreamStatus;
use crate::{ConnectionInfo, Error, ErrorKind, Event, Result};

const EXPIRED: Error = Error::fixed(
    ErrorKind::TimedOut,
    "the connection request is gone: it was not answered within the timeout, or the peer gave up",
);

impl Engine {
    /// Returns the listener's key and its id.
    pub(crate) fn listen(
        &mut self,
        local: (SocketAddr, Families),
        service: Service,
    ) -> Result<(usize, u64)> {
        let (key, id) = (self.network.listen(local, service)?, self.new_id());
        self.listeners.resize_with(self.listeners.len().max(key + 1), || None);
        let (silent, waiting) = Default::default();
        self.listeners[key] =
            Some(Listening { id, service, silent, waiting, last_failure: None, announced: false });
        Ok((key, id))
    }

    /// Requests that the program has taken stay answerable.
    pub(crate) fn unlisten(&mut self, listener: usize) {
        self.network.unlisten(listener, self.now());
        let Some(Listening { silent, waiting, .. }) = self.listeners[listener].take() else {
            return;
        };
        silent.into_iter().chain(waiting).for_each(|link| self.abort_link(link.key));
        self.network.transmit(self.now());
    }

    pub(super) fn admit(&mut self, now: Time, listener: usize, mut channel: Channel) {
        let service = match self.make_room(listener) {
            Ok(service) => service,
            Err(error) => {
                let text = format!("refused a connection from {}: {error}", channel.remote);
                self.report(listener, Error::new(error.kind(), text));
                return self.network.abort(channel);
            }
        };
        self.network.set_token(&channel, self.next_token());
        self.network.settle(now, &mut channel);
        if service == Service::Plain {
            let link = self.add_link(channel, Side::Responder, Role::Plain);
            return self.offer(listener, link);
        }
        let link =
            self.add_link(channel, Side::Responder, Role::Incoming { listener, request: None });
        self.start_expiry(now, link.key);
        if let Some(listening) = &mut self.listeners[listener] {
            listening.silent.insert(link);
        }
    }

    /// At a limit, the peer that has been silent longest makes way, so that peers who stall in
    /// start-up cannot keep others out (RFC 5042 §6.4.2).
    fn make_room(&mut self, listener: usize) -> Result<Service> {
        let (backlog, connections) = (self.settings.backlog, self.check_connection_limit());
        let listening = self.listeners[listener].as_mut().ok_or(EXPIRED)?;
        let service = listening.service;
        let room = if listening.silent.len() + listening.waiting.len() < backlog {
            connections
        } else {
            Err(Error::new(
                ErrorKind::LimitReached,
                format!("the backlog of {backlog} connections is full"),
            ))
        };
        if let Err(limit) = room {
            let oldest = listening.silent.pop_first().ok_or(limit)?;
            self.abort_link(oldest.key);
        }
        Ok(service)
    }

    /// The kernel cannot give the listener a connection, for want of descriptors or memory.
    pub(super) fn relieve(&mut self, listener: usize, error: Error) {
        let listening = self.listeners[listener].as_mut();
        match listening.and_then(|listening| listening.silent.pop_first()) {
            Some(oldest) => {
                self.abort_link(oldest.key);
                self.network.accept_again(self.spin.last_round);
            }
            None => self.report(listener, error),
        }
    }

    pub(super) fn drive_incoming(&mut self, now: Time, key: usize, listener: usize) {
        let link = &mut self.links[key];
        let (id, peer, expired) = (link.id, link.channel.remote, now >= link.expires);
        let (mut lower, Role::Incoming { request, .. }) = link.split(&mut self.network) else {
            return;
        };
        let was_silent = request.is_none();
        let taken = if was_silent {
            lower.take_startup().map(|startup| *request = startup)
        } else {
            Ok(())
        };
        let (has_request, gone) =
            (request.is_some(), lower.peer_closed() || lower.status() != StreamStatus::Open);
        drop(lower);
        let (kind, cause) = match (taken, has_request) {
            (Err(error), _) => (ErrorKind::Protocol, format!("it is not an iWARP client: {error}")),
            _ if gone => (ErrorKind::ConnectionLost, "it hung up during start-up".into()),
            (_, false) if expired => {
                (ErrorKind::TimedOut, "it sent no iWARP request in time".into())
            }
            (_, true) if expired => {
                (ErrorKind::TimedOut, "its request was not answered in time".into())
            }
            (_, true) if was_silent => return self.offer(listener, id),
            _ => return,
        };
        if let Some(listening) = &mut self.listeners[listener] {
            listening.silent.remove(&id);
            listening.waiting.retain(|waiting| *waiting != id);
        }
        self.report(
            listener,
            Error::new(kind, format!("dropped a connection from {peer}: {cause}")),
        );
        // Nothing is owed to it, and lingering would let such peers use up the endpoint's links.
        let channel = self.remove_link(key);
        self.network.release(now, channel);
    }

    fn offer(&mut self, listener: usize, link: LinkId) {
        if let Some(listening) = &mut self.listeners[listener] {
            listening.silent.remove(&link);
            listening.waiting.push_back(link);
            self.resources.waiters.wake(Topic::Object(listening.id));
        }
        self.announce(listener);
    }

    pub(super) fn report(&mut self, listener: usize, failure: Error) {
        self.last_error = Some(failure.clone());
        if let Some(listening) = &mut self.listeners[listener] {
            listening.last_failure = Some(failure);
        }
        self.announce(listener);
    }

    fn announce(&mut self, listener: usize) {
        self.has_changed = true;
        if let Some(listening) = &mut self.listeners[listener]
            && self.resources.events.is_some()
            && !std::mem::replace(&mut listening.announced, true)
        {
            self.resources.announce(Event::Incoming(listening.id));
        }
    }

    pub(crate) fn take_incoming(&mut self, listener: usize) -> Option<(LinkId, ConnectionInfo)> {
        let listening = self.listeners[listener].as_mut()?;
        listening.announced = false;
        let id = listening.waiting.pop_front()?;
        let link = &mut self.links[id.key];
        let mut info = link.describe(&mut self.network);
        if let Role::Incoming { request: Some(request), .. } = &link.role {
            info.note_startup(request);
        }
        Some((id, info))
    }

    pub(crate) fn take_failure(&mut self, listener: usize) -> Option<Error> {
        let listening = self.listeners[listener].as_mut()?;
        let failure = listening.last_failure.take()?;
        listening.announced = false;
        Some(failure)
    }

    /// Tells a new event queue of what the listeners hold already.
    pub(crate) fn announce_listeners(&mut self) {
        for key in 0..self.listeners.len() {
            let Some(listening) = &mut self.listeners[key] else { continue };
            listening.announced = false;
            if !listening.waiting.is_empty() || listening.last_failure.is_some() {
                self.announce(key);
            }
        }
    }

    pub(crate) fn set_traffic_class(&mut self, id: LinkId, class: u8) {
        if self.find_link(id).is_some() {
            self.network.set_traffic_class(&self.links[id.key].channel, class);
        }
    }

    /// If it fails, the queue pair is as it was.
    pub(crate) fn accept(&mut self, id: LinkId, pair: usize, offer: &Offer) -> Result<()> {
        let now = self.now();
        self.find_link(id).filter(|link| now < link.expires).ok_or(EXPIRED)?;
        let link = &mut self.links[id.key];
        let peer = link.channel.remote;
        let (mut lower, role) = link.split(&mut self.network);
        let Role::Incoming { request: Some(request), .. } = role else { return Err(EXPIRED) };
        self.pairs[pair].connection.accept(
            &mut lower,
            &mut self.resources,
            (peer, request),
            offer,
        )?;
        *role = Role::Pair(pair);
        drop(lower);
        self.pairs[pair].link = Some(id.key);
        self.schedule(id.key);
        self.has_changed = true;
        self.network.transmit(now);
        Ok(())
    }

    pub(crate) fn reject(&mut self, id: LinkId, offer: &Offer) -> Result<()> {
        self.find_link(id).ok_or(EXPIRED)?;
        let (mut lower, Role::Incoming { request: Some(request), .. }) =
            self.links[id.key].split(&mut self.network)
        else {
            return Err(EXPIRED);
        };
        lower.send_startup(&reject(request, offer)?);
        drop(lower);
        let now = self.now();
        self.linger(now, id.key, Linger::new(None));
        self.network.transmit(now);
        Ok(())
    }
}
