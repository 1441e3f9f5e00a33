//! `--fault port-down`: all connections die, and none is made until the port is back.

use super::datagram;
use crate::settings;
use std::time::{Duration, Instant};

use placewire::State;

use crate::abi::call::Result;
use crate::objects::port;
use crate::objects::registry::Registry;
use crate::sys::*;

/// With no `length`, it is for good.
pub fn begin(registry: &mut Registry, length: Option<Duration>) -> Result {
    port::get()?.hold_down(true);
    registry.port_up_at = length.map(|length| Instant::now() + length);
    for qp in registry.numbers.all() {
        datagram::close_links(registry, &qp, false);
        let ends = qp.queue_pair();
        if ends.state() != State::Idle {
            qp.choose_send_error(&ends, IBV_WC_RETRY_EXC_ERR);
            ends.both().for_each(|end| end.abort());
        }
    }
    for id in registry.bare_ids.values().filter_map(|id| id.upgrade()) {
        id.state().bare.iter().for_each(|bare| bare.abort());
    }
    Ok(())
}

pub fn is_on() -> bool {
    settings::is_watching() && port::get().is_ok_and(|port| port.is_held_down())
}

pub fn tick(registry: &mut Registry) -> Option<Duration> {
    let now = Instant::now();
    if registry.port_up_at.take_if(|at| *at <= now).is_some() {
        port::get().ok()?.hold_down(false);
    }
    registry.port_up_at.map(|at| at - now)
}
