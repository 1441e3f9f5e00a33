//! Links: the engine's connections of any transport, each with its framing, owner and timer.

use placewire_sys::Time;

use super::Engine;
use super::objects::{Link, LinkId, Mapping, Role};
use super::timing::LINGER_CHECK;
use crate::State;
use crate::iwarp::lower::LowerLayer;
use crate::iwarp::mpa::Mpa;
use crate::iwarp::rdmap::{Linger, Step};
use crate::iwarp::wire::startup::Side;
use crate::net::Channel;
use crate::queues::Topic;
use crate::stream::StreamStatus;

impl Engine {
    /// The token that the next link's channel must have.
    pub(super) fn next_token(&self) -> u64 {
        self.links.vacant_key() as u64
    }

    pub(super) fn add_link(&mut self, channel: Channel, side: Side, role: Role) -> LinkId {
        let id = LinkId { serial: self.new_id(), key: self.links.vacant_key() };
        let mpa = Mpa::new(side, self.settings.mpa);
        self.links.insert(Link {
            id,
            channel,
            role,
            mpa,
            expires: Time::NEVER,
            timer: Time::NEVER,
            scheduled: false,
            mapping: Mapping::Settled,
        });
        self.schedule(id.key);
        id
    }

    pub(super) fn find_link(&mut self, id: LinkId) -> Option<&mut Link> {
        self.links.get_mut(id.key).filter(|link| link.id == id)
    }

    /// A stale key does no harm: at worst some link is driven once for nothing.
    #[inline]
    pub(super) fn schedule(&mut self, key: usize) {
        if self.links.get_mut(key).is_some_and(|link| !std::mem::replace(&mut link.scheduled, true))
        {
            self.ready.push_back(key);
        }
    }

    #[inline]
    pub(super) fn set_timer(&mut self, key: usize, at: Time) {
        let before = std::mem::replace(&mut self.links[key].timer, at);
        if before != at {
            self.timers.remove(&(before, key));
            if at != Time::NEVER {
                self.timers.insert((at, key));
            }
        }
    }

    /// Gives the link the endpoint's timeout from now on.
    pub(super) fn start_expiry(&mut self, now: Time, key: usize) {
        self.links[key].expires = now + self.settings.timeouts.peer;
        self.set_timer(key, self.links[key].expires);
    }

    #[inline]
    pub(super) fn drive(&mut self, now: Time, key: usize) {
        let Some(link) = self.links.get_mut(key) else { return };
        link.scheduled = false;
        if link.channel.is_unsettled()
            && self.network.settle(now, &mut link.channel)
            && let Role::Pair(pair) = link.role
        {
            self.pairs[pair].connection.repeat_request();
        }
        match link.role {
            Role::Pair(pair) if !matches!(link.mapping, Mapping::Settled) => {
                self.drive_dialling(now, key, pair);
            }
            Role::Pair(pair) => self.drive_pair(now, key, pair),
            Role::Incoming { listener, .. } => self.drive_incoming(now, key, listener),
            Role::Lingering(_) => self.drive_lingering(now, key),
            Role::Plain => self.resources.waiters.wake(Topic::Object(link.id.serial)),
        }
    }

    /// Takes the link from its owner, and closes it in good order.
    pub(super) fn linger(&mut self, now: Time, key: usize, linger: Linger) {
        self.links[key].role = Role::Lingering(linger);
        self.start_expiry(now, key);
        self.drive_lingering(now, key);
    }

    fn drive_lingering(&mut self, now: Time, key: usize) {
        let link = &mut self.links[key];
        let expired = now >= link.expires;
        let (mut lower, Role::Lingering(linger)) = link.split(&mut self.network) else { return };
        let (step, open) = (linger.drive(&mut lower, now), lower.status() == StreamStatus::Open);
        let (drained, peer_closed) = (linger.is_drained(&lower), lower.peer_closed());
        let deadline = linger.deadline();
        drop(lower);
        match step {
            // A peer that closed first may acknowledge our last bytes with no event to tell.
            Step::Wait if !expired && !drained && peer_closed => {
                self.set_timer(key, self.links[key].expires.min(now + LINGER_CHECK));
            }
            Step::Wait if !expired => self.set_timer(key, self.links[key].expires.min(deadline)),
            Step::Again if !expired => self.schedule(key),
            _ if open && (drained || self.network.delivers_alone(&self.links[key].channel)) => {
                let channel = self.remove_link(key);
                self.network.release(now, channel);
            }
            _ => self.abort_link(key),
        }
    }

    pub(super) fn abort_link(&mut self, key: usize) {
        let channel = self.remove_link(key);
        self.network.abort(channel);
    }

    pub(super) fn remove_link(&mut self, key: usize) -> Channel {
        self.set_timer(key, Time::NEVER);
        self.links.remove(key).channel
    }

    /// Whether ending the process now could lose bytes of connections that were closed.
    pub(crate) fn has_undelivered(&mut self) -> bool {
        self.check_drain_soon();
        self.network.is_lingering()
            || self.links.iter_mut().any(|(_, link)| match link.split(&mut self.network) {
                (lower, Role::Lingering(linger)) => !linger.is_drained(&lower),
                (lower, &mut Role::Pair(pair)) => {
                    self.pairs[pair].connection.is_still_delivering(&lower)
                }
                _ => false,
            })
    }

    pub(crate) fn has_closing_links(&self) -> bool {
        self.links.iter().any(|(_, link)| match link.role {
            Role::Lingering(_) => true,
            Role::Pair(pair) => self.pairs[pair].connection.state() == State::Closing,
            Role::Incoming { .. } | Role::Plain => false,
        })
    }
}
