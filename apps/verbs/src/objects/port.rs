//! The one port, which stands for all of the host's addresses: its GIDs, its state and their events.

use std::net::IpAddr;
use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard, Once, OnceLock, Weak};

use placewire::verbs::watch_addresses;
use placewire_sys::background::Background;

use super::context::AsyncQueue;
use super::device::{GIDS, PORT};
use crate::abi::call::{Result, lock, or_errno, require};
use crate::abi::events::{Owner, Pointer};
use crate::addresses::{Local, locals};
use crate::process::PerProcess;
use crate::sys::*;

static CURRENT: PerProcess<Shared> = PerProcess::new();

#[derive(Default)]
struct Shared {
    port: Mutex<Port>,
    watcher: OnceLock<Result<Background>>,
}

#[derive(Default)]
pub struct Port {
    /// An address keeps its index, and gets it back if it returns before the room is needed.
    slots: Vec<Slot>,
    has_had_a_link: bool,
    is_held_down: bool,
    contexts: Vec<Weak<AsyncQueue>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Slot {
    local: Local,
    is_present: bool,
}

/// The first call starts a thread that follows the host's addresses.
pub fn get() -> Result<MutexGuard<'static, Port>> {
    extern "C" fn forget_parent() {
        CURRENT.forget();
    }
    static WATCHES_FORKS: Once = Once::new();
    WATCHES_FORKS.call_once(|| {
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::pthread_atfork(None, None, Some(forget_parent)) };
    });
    let Shared { port, watcher } = CURRENT.slot().get_or_init(Shared::default);
    let start = || {
        let watcher = watch_addresses(|| _ = or_errno("an address", || lock(port).refresh()))?;
        lock(port).refresh().map(|()| watcher)
    };
    watcher.get_or_init(start).as_ref().map_err(Clone::clone)?;
    Ok(lock(port))
}

/// `None` for a slot of the table that is empty.
pub fn gid_at(port: u32, index: u32) -> Result<Option<Local>> {
    require(port == PORT.into() && (index as usize) < GIDS)?;
    Ok(get()?.gids().find(|gid| gid.0 == index).map(|gid| gid.1))
}

impl Port {
    pub fn gids(&self) -> impl Iterator<Item = (u32, Local)> {
        (0..).zip(&self.slots).filter(|it| it.1.is_present).map(|(index, slot)| (index, slot.local))
    }

    pub fn index_of(&self, address: IpAddr) -> Option<u8> {
        self.gids().find(|gid| gid.1.address.ip() == address).map(|gid| gid.0 as u8)
    }

    /// It stays the same when that address goes.
    pub fn first_address(&self) -> Option<Local> {
        self.slots.first().map(|slot| slot.local)
    }

    /// Whether it has more than loopback.
    pub fn has_a_link(&self) -> bool {
        self.gids().any(|gid| !gid.1.address.ip().is_loopback())
    }

    pub fn is_active(&self) -> bool {
        !self.is_held_down && (self.has_a_link() || !self.has_had_a_link)
    }

    pub fn is_held_down(&self) -> bool {
        self.is_held_down
    }

    pub fn hold_down(&mut self, is_held_down: bool) {
        self.change(|port| port.is_held_down = is_held_down);
    }

    pub fn tell(&mut self, context: &Arc<AsyncQueue>) {
        self.contexts.retain(|context| context.strong_count() > 0);
        self.contexts.push(Arc::downgrade(context));
    }

    /// Numbers the addresses anew, for a port that has only just been given its own.
    pub fn renumber(&mut self) -> Result {
        self.slots.clear();
        self.refresh()
    }

    fn refresh(&mut self) -> Result {
        let locals = locals()?;
        self.change(|port| {
            port.slots.iter_mut().for_each(|slot| slot.is_present = locals.contains(&slot.local));
            for local in locals {
                let slot = Slot { local, is_present: true };
                if port.slots.contains(&slot) {
                    continue;
                }
                if port.slots.len() < GIDS {
                    port.slots.push(slot);
                } else if let Some(unused) = port.slots.iter_mut().find(|slot| !slot.is_present) {
                    *unused = slot;
                }
            }
            port.has_had_a_link |= port.has_a_link();
        });
        Ok(())
    }

    fn change(&mut self, change: impl FnOnce(&mut Self)) {
        let (slots, was_active) = (self.slots.clone(), self.is_active());
        change(self);
        let events = [
            (slots != self.slots, IBV_EVENT_GID_CHANGE),
            (was_active && !self.is_active(), IBV_EVENT_PORT_ERR),
            (!was_active && self.is_active(), IBV_EVENT_PORT_ACTIVE),
        ];
        for (_, event) in events.into_iter().filter(|event| event.0) {
            for context in self.contexts.iter().filter_map(Weak::upgrade) {
                context.push(&Owner::default(), (event, Pointer(ptr::null_mut())));
            }
        }
    }
}
