//! Event channels, and the calls that wait for their own event.

use std::ffi::c_int;
use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::{io, ptr};

use super::{Id, IdState};
use crate::call::{Failure, Out, Result, guard, lock, or_errno, or_minus_one, or_null, put};
use crate::events::{Owner, Pointer, Queue, pause, take_token};
use crate::object::{Handle, Object, field, set_fields};
use crate::runtime;
use crate::sys::*;

pub type Channel = Object<rdma_event_channel, Events>;
pub type ChannelHandle = Handle<Channel>;

pub struct Events {
    queue: Mutex<Option<Queue<Notice>>>,
    is_closed: AtomicBool,
}

/// An event that the program has not taken yet.
pub struct Notice {
    kind: rdma_cm_event_type,
    status: c_int,
    id: Pointer<rdma_cm_id>,
    /// The identifier of a connection request, which the program gets with the event.
    pub(super) newcomer: Option<Arc<Id>>,
    pub(super) private_data: Vec<u8>,
    /// What we should allow the peer, and what it allows us.
    pub(super) read_depths: (u8, u8),
}

impl Notice {
    pub(super) fn new(id: &Id, kind: rdma_cm_event_type, status: c_int) -> Self {
        let (id, private_data) = (Pointer(id.public()), Vec::new());
        Self { kind, status, id, newcomer: None, private_data, read_depths: (0, 0) }
    }
}

/// An event that the program holds until it acknowledges it.
#[repr(C)]
pub struct Delivered {
    public: rdma_cm_event,
    owner: Owner,
    /// Zeros follow the data, as on InfiniBand, where programs learn to read past its length.
    private_data: [u8; 256],
}

impl Drop for Delivered {
    fn drop(&mut self) {
        self.owner.acknowledge(1);
    }
}

impl Channel {
    pub(super) fn create() -> Result<Arc<Self>> {
        runtime::get()?;
        let queue = Queue::new()?;
        let public = rdma_event_channel { fd: queue.descriptor() };
        let events = Events { queue: Mutex::new(Some(queue)), is_closed: AtomicBool::new(false) };
        Ok(Self::new(public, events))
    }

    pub(super) fn push(&self, owner: &Owner, notice: Notice) {
        if let Some(queue) = &*lock(&self.queue) {
            queue.push(owner, notice);
        }
    }

    pub(super) fn withdraw(&self, owner: &Owner) -> Vec<Notice> {
        lock(&self.queue).as_ref().map(|queue| queue.withdraw(owner)).unwrap_or_default()
    }

    fn pop(&self) -> Option<*mut rdma_cm_event> {
        let (owner, notice) = lock(&self.queue).as_ref()?.pop()?;
        let Notice { kind: event, status, id: Pointer(id), .. } = notice;
        let (id, listen_id) =
            notice.newcomer.map_or((id, ptr::null_mut()), |newcomer| (newcomer.publish(), id));
        let public = rdma_cm_event { id, listen_id, event, status, ..Default::default() };
        let (mut private_data, len) = ([0; 256], notice.private_data.len().min(u8::MAX.into()));
        private_data[..len].copy_from_slice(&notice.private_data[..len]);
        let delivered = Box::into_raw(Box::new(Delivered { public, owner, private_data }));
        // SAFETY: it was boxed just now, and stays in place until it is acknowledged.
        unsafe {
            let data = (&raw const (*delivered).private_data).cast();
            (*delivered).public.param.conn = rdma_conn_param {
                private_data: if len == 0 { ptr::null() } else { data },
                private_data_len: len as u8,
                responder_resources: notice.read_depths.0,
                initiator_depth: notice.read_depths.1,
                ..Default::default()
            };
        }
        Some(delivered.cast())
    }
}

impl Id {
    pub(super) fn notify(&self, state: &IdState, notice: Notice) {
        state.channel.push(&self.owner, notice);
    }

    /// Acknowledges the event that the last synchronous call left.
    pub(super) fn release_event(&self) {
        let event = field!(self, event);
        set_fields!(self, event = ptr::null_mut());
        if !event.is_null() {
            // SAFETY: only `keep_event` sets the field, to an event of which it is the sole owner.
            drop(unsafe { Box::from_raw(event.cast::<Delivered>()) });
        }
    }

    pub(super) fn keep_event(&self, event: *mut rdma_cm_event) {
        self.release_event();
        set_fields!(self, event = event);
    }

    pub(super) fn channel(&self) -> Arc<Channel> {
        Arc::clone(&self.state().channel)
    }

    /// Waits for the outcome of a call if the identifier is synchronous. No lock may be held.
    pub(super) fn finish(&self) -> Result {
        if !self.state().is_synchronous {
            return Ok(());
        }
        let channel = self.channel();
        let event = loop {
            if !take_token(field!(channel, fd)) {
                return Err(io::Error::last_os_error().into());
            }
            if let Some(event) = channel.pop() {
                break event;
            }
        };
        self.keep_event(event);
        // SAFETY: the identifier keeps the event.
        match unsafe { (*event).status } {
            0 => Ok(()),
            status => Err(Failure::plain(-status)),
        }
    }
}

pub extern "C" fn rdma_create_event_channel() -> *mut rdma_event_channel {
    or_null("rdma_create_event_channel", || Ok(Channel::create()?.publish()))
}

/// The structure itself is never freed: rping and its many copies destroy the channel while a
/// thread of theirs is on its way back into `rdma_get_cm_event`.
pub extern "C" fn rdma_destroy_event_channel(channel: ChannelHandle) {
    or_errno("rdma_destroy_event_channel", || {
        let channel = channel.get()?;
        channel.is_closed.store(true, Ordering::SeqCst);
        let queue = lock(&channel.queue).take();
        drop(queue);
        Ok(())
    });
}

pub extern "C-unwind" fn rdma_get_cm_event(
    channel: ChannelHandle,
    mut out: Out<*mut rdma_cm_event>,
) -> c_int {
    const NAME: &str = "rdma_get_cm_event";
    let Ok(channel) = guard(NAME, || channel.get()) else { return -1 };
    let descriptor: RawFd = field!(channel, fd);
    let is_over = || channel.is_closed.load(Ordering::SeqCst) || runtime::is_exiting();
    loop {
        let has_token = !is_over() && take_token(descriptor);
        while is_over() {
            pause();
        }
        if !has_token {
            return -1;
        }
        match guard(NAME, || channel.pop().map(|event| put(out.take(), event)).transpose()) {
            Ok(None) => {}
            taken => return taken.map_or(-1, |_| 0),
        }
    }
}

pub extern "C" fn rdma_ack_cm_event(event: Option<Box<Delivered>>) -> c_int {
    or_minus_one("rdma_ack_cm_event", || event.map(drop).ok_or(crate::call::INVALID))
}

pub extern "C" fn rdma_migrate_id(id: Handle<Id>, channel: ChannelHandle) -> c_int {
    or_minus_one("rdma_migrate_id", || {
        let (id, given) = (id.get()?, channel.share_unless_null()?);
        let is_synchronous = given.is_none();
        let channel = given.map_or_else(Channel::create, Ok)?;
        id.release_event();
        let mut state = id.state();
        for notice in state.channel.withdraw(&id.owner) {
            if let Some(newcomer) = &notice.newcomer {
                newcomer.follow(&channel);
            }
            channel.push(&id.owner, notice);
        }
        set_fields!(id, channel = channel.public());
        (state.channel, state.is_synchronous) = (channel, is_synchronous);
        Ok(())
    })
}

impl Id {
    /// Moves an identifier that has no events yet.
    pub(super) fn follow(&self, channel: &Arc<Channel>) {
        set_fields!(self, channel = channel.public());
        self.state().channel = Arc::clone(channel);
    }
}
