//! The connection requests that come to a listener of rdma_cm.

use std::sync::Arc;

use placewire::{Error, ErrorKind};

use crate::abi::object::field;
use crate::log::log_once;
use crate::objects::cm_id::{Id, Phase};
use crate::sys::*;

/// Gives each of the listener's requests an identifier and an event.
pub fn take_requests(id: &Id) {
    let state = id.state();
    let Some(listener) = &state.listener else { return };
    while let Some(request) = listener.poll() {
        if state.is_v6_only && listener.address().is_ipv6() && request.info().remote.is_ipv4() {
            continue;
        }
        let new_id =
            Id::on_channel(id.defaults, Arc::clone(&state.channel), false, field!(id, context));
        let mut event = id.event_with(RDMA_CM_EVENT_CONNECT_REQUEST, request.info());
        let mut theirs = new_id.state();
        new_id.set_remote(&mut theirs, request.info().remote);
        new_id.set_local(&mut theirs, request.info().local);
        (theirs.phase, theirs.request) = (Phase::Requested, Some(request));
        drop(theirs);
        event.new_id = Some(new_id);
        id.notify(&state, event);
    }
    // When two MPI ranks connect to each other at once, one of them hangs up.
    let is_unexpected = |failure: &Error| failure.kind() != ErrorKind::ConnectionLost;
    if let Some(failure) = listener.take_failure().filter(is_unexpected) {
        log_once(failure.to_string());
    }
}
