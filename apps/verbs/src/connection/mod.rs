//! What happens to the objects as connections come and go. All of it runs under the registry's lock.

pub mod datagram;
pub mod direct;
mod disconnect;
pub mod late;
pub mod lifecycle;
pub mod outage;
mod requests;
mod resolution;

use crate::sys::IBV_QPS_ERR;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use placewire::Event;
use rustc_hash::FxHashMap;

use crate::objects::registry::Registry;

/// Does what is due, and returns when to look again.
pub fn tick(registry: &mut Registry) -> Option<Duration> {
    let ticks = [direct::tick, disconnect::tick, resolution::tick, late::tick, outage::tick];
    ticks.into_iter().filter_map(|tick| tick(registry)).min()
}

fn find<T>(objects: &FxHashMap<u64, Weak<T>>, id: u64) -> Option<Arc<T>> {
    objects.get(&id)?.upgrade()
}

pub fn handle(registry: &mut Registry, event: Event) {
    match event {
        Event::Incoming(id) => match find(&registry.listeners, id) {
            Some(listener) => requests::take_for_cm(&listener),
            None => requests::take_for_numbers(registry, id),
        },
        Event::Connected(id) => match find(&registry.pairs, id) {
            Some(qp) if qp.datagrams.is_some() => datagram::on_connected(registry, &qp, id),
            Some(qp) => lifecycle::on_connected(registry, &qp),
            None => _ = find(&registry.bare_ids, id).inspect(|id| lifecycle::on_bare_connected(id)),
        },
        Event::Closed(id) => match find(&registry.pairs, id) {
            Some(qp) if qp.datagrams.is_some() && id == qp.queue_pair().id() => {
                if qp.state.load(Ordering::Relaxed) != IBV_QPS_ERR {
                    lifecycle::fail(registry, &qp);
                }
            }
            Some(qp) if qp.datagrams.is_some() => datagram::on_closed(registry, &qp, id),
            Some(qp) => lifecycle::on_closed(registry, &qp),
            None => _ = find(&registry.bare_ids, id).inspect(|id| lifecycle::on_bare_closed(id)),
        },
        Event::LowWater(id) => {
            find(&registry.shared_receives, id).inspect(|srq| srq.on_low_water());
        }
        _ => {}
    }
}
