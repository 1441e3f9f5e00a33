//! What happens to the objects as connections come and go. All of it runs under the registry's lock.

pub mod direct;
mod disconnect;
pub mod lifecycle;
mod requests;

use std::sync::{Arc, Weak};
use std::time::Duration;

use placewire::Event;
use rustc_hash::FxHashMap;

use crate::objects::registry::Registry;

/// Does what is due, and returns when to look again.
pub fn tick(registry: &mut Registry) -> Option<Duration> {
    [direct::tick(registry), disconnect::tick(registry)].into_iter().flatten().min()
}

fn find<T>(objects: &FxHashMap<u64, Weak<T>>, id: u64) -> Option<Arc<T>> {
    objects.get(&id)?.upgrade()
}

pub fn handle(registry: &mut Registry, event: Event) {
    match event {
        Event::Incoming(id) => {
            match (find(&registry.listeners, id), find(&registry.direct_listeners, id)) {
                (Some(listener), _) => requests::take_requests(&listener),
                (_, Some(qp)) => direct::take_requests(registry, &qp),
                _ => {}
            }
        }
        Event::Connected(id) => {
            find(&registry.pairs, id).inspect(|qp| lifecycle::on_connected(registry, qp));
        }
        Event::Closed(id) => {
            find(&registry.pairs, id).inspect(|qp| lifecycle::on_closed(registry, qp));
        }
        Event::LowWater(id) => {
            find(&registry.shared_receives, id).inspect(|srq| srq.on_low_water());
        }
        _ => {}
    }
}
