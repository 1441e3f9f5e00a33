//! The connection requests that come to a listener of rdma_cm, or to that of a queue pair's number.

use super::{datagram, direct, outage};
use crate::objects::registry::Registry;
use std::sync::Arc;

use placewire::{Error, ErrorKind, Listener};

use crate::abi::object::field;
use crate::log::log_once;
use crate::objects::cm_id::{Id, LOOKUP, Phase};
use crate::sys::*;

/// Gives each of the listener's requests an identifier and an event.
pub fn take_for_cm(id: &Id) {
    let state = id.state();
    let Some(listener) = &state.listener else { return };
    while let Some(request) = listener.poll() {
        let is_v6_only = state.bind_options.is_v6_only && listener.address().is_ipv6();
        let prefix = if id.has_datagrams() { LOOKUP } else { &[] };
        if is_v6_only && request.info().remote.is_ipv4()
            || !request.info().private_data.starts_with(prefix)
            || outage::is_on()
        {
            continue;
        }
        let inherited = (field!(id, context), field!(id, ps));
        let new_id = Id::on_channel(id.defaults, Arc::clone(&state.channel), false, inherited);
        let mut event = id.event_with(RDMA_CM_EVENT_CONNECT_REQUEST, request.info());
        event.private_data.drain(..prefix.len());
        let mut theirs = new_id.state();
        theirs.traffic_class = state.traffic_class;
        new_id.set_remote(&mut theirs, request.info().remote);
        new_id.set_local(&mut theirs, request.info().local);
        (theirs.phase, theirs.request) = (Phase::Requested, Some(request));
        drop(theirs);
        event.new_id = Some(new_id);
        id.notify(&state, event);
    }
    log_failure(listener);
}

fn log_failure(listener: &Listener) {
    // When two MPI ranks connect to each other at once, one of them hangs up.
    let is_unexpected = |failure: &Error| failure.kind() != ErrorKind::ConnectionLost;
    if let Some(failure) = listener.take_failure().filter(is_unexpected) {
        log_once(failure.to_string());
    }
}

/// Gives each request to the queue pair that it names. One that is dropped is rejected.
pub fn take_for_numbers(registry: &mut Registry, listener: u64) {
    while let Some(request) = registry.numbers.listener(listener).and_then(|it| it.poll()) {
        let (words, _) = request.info().private_data.as_chunks();
        let (key, from, to, qkey) = match *words {
            [key @ direct::KEY, from, to] => (key, from, to, [0; 4]),
            [key @ datagram::KEY, from, to, qkey] => (key, from, to, qkey),
            _ => continue,
        };
        let [from, to, qkey] = [from, to, qkey].map(u32::from_be_bytes);
        let is_here = to >> 8 == request.info().local.port().into() && !outage::is_on();
        match registry.numbers.get(to).filter(|_| is_here) {
            Some(qp) if key == direct::KEY => direct::accept(registry, &qp, request, from),
            Some(qp) => drop(datagram::accept(registry, &qp, request, (from, qkey))),
            None => {}
        }
    }
    registry.numbers.listener(listener).into_iter().for_each(log_failure);
}
