//! What an endpoint tells `placewire stat`: a line of JSON for itself, and one for each connection.

use std::os::fd::AsFd;

use placewire_sys::Time;
use placewire_sys::inspect::Server;

use super::Engine;
use super::objects::Role;
use super::timing::STAT_REFUSAL_PAUSE;
use crate::engine::json::Object;
use crate::{ConnectionInfo, Error, PathInfo, State};

impl Engine {
    /// An endpoint that cannot be asked is still of use, so a failure is only a warning.
    pub(crate) fn listen_for_stat(&mut self, random: u64) {
        let opened = Server::open(random)
            .and_then(|answerer| self.network.watch_stat(answerer.as_fd()).map(|()| answerer));
        match opened {
            Ok(answerer) => self.answerer = Some(answerer),
            Err(error) => self.network.warn(Error::system("listen for `placewire stat`", error)),
        }
    }

    #[cold]
    pub(super) fn answer_stat(&mut self, now: Time) {
        if now < self.answers_from {
            return self.network.accept_again(self.answers_from);
        }
        let Some(answerer) = self.answerer.take() else { return };
        match answerer.answer(|| self.description()) {
            Ok(true) => self.answers_from = now + STAT_REFUSAL_PAUSE,
            Ok(false) => {}
            Err(_) => self.network.accept_later(now),
        }
        self.answerer = Some(answerer);
    }

    fn description(&mut self) -> String {
        let mut text = format!("{}\n", self.endpoint_json());
        let mut add = |connection: Object| text += &format!("{connection}\n");
        for pair in self.pairs.iter().map(|(key, _)| key).collect::<Vec<_>>() {
            if let Some(info) = self.pair_info(pair) {
                let connection = self.connection(pair);
                add(pair_json(&info, connection.state(), connection.error()));
            }
        }
        for (_, link) in &mut self.links {
            let state = match link.role {
                Role::Pair(_) => continue,
                Role::Incoming { .. } => "incoming",
                Role::Plain => "stream",
                Role::Lingering(_) => "lingering",
            };
            add(link_json(&link.describe(&mut self.network), state));
        }
        text
    }

    fn endpoint_json(&self) -> Object {
        let keys = (0..self.listeners.len()).filter(|&key| self.listeners[key].is_some());
        let listeners = keys.map(|key| {
            let (address, choice) = self.network.listening_on(key);
            Object::default()
                .text("address", address)
                .text("transport", choice.transport())
                .text("reason", choice.reason())
        });
        let counters = self.counters();
        let object = Object::default()
            .list("listeners", listeners)
            .with("queue_pairs", counters.queue_pairs)
            .with("regions", counters.regions)
            .with("frames_sent", counters.frames_sent)
            .with("frames_received", counters.frames_received)
            .with("frames_dropped", counters.frames_dropped)
            .with("bad_checksums", counters.bad_checksums)
            .with("retransmissions", counters.retransmissions)
            .text_or_null("last_error", self.last_error.as_ref());
        self.service.iter().fold(object, |object, (key, describe)| object.with(key, describe()))
    }
}

fn link_json(info: &ConnectionInfo, state: &str) -> Object {
    let path = |path: &PathInfo| {
        Object::default()
            .text_or_null("local", path.local)
            .text("remote", path.remote)
            .with("up", path.is_up)
    };
    Object::default()
        .text("local", info.local)
        .text("remote", info.remote)
        .text("state", state)
        .text("transport", info.transport.transport())
        .text("reason", info.transport.reason())
        .with("retransmissions", info.retransmissions)
        .list("paths", info.paths.iter().map(path))
}

fn pair_json(info: &ConnectionInfo, state: State, error: Option<&Error>) -> Object {
    let state = match state {
        State::Idle | State::Connecting => "connecting",
        State::Connected => "connected",
        State::Closing => "closing",
        State::Closed => "closed",
    };
    let object = link_json(info, state)
        .with("bytes_sent", info.bytes_sent)
        .with("bytes_received", info.bytes_received)
        .text_or_null("error", error);
    let Some(depths) = info.read_depths else { return object };
    let terms = Object::default()
        .with("mpa_revision", info.mpa_revision)
        .with("crc", info.crc)
        .with("sends_markers", info.sends_markers)
        .with("receives_markers", info.receives_markers)
        .with("peer_to_peer", info.peer_to_peer)
        .with("ird", depths.incoming)
        .with("ord", depths.outgoing);
    object.with("negotiated", terms)
}
