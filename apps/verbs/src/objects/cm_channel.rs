//! An event channel of rdma_cm. `I` is the private part of the identifiers that report to it.

use crate::abi::public;
use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use crate::abi::call::{Result, lock};
use crate::abi::events::{Owner, Pointer, Queue};
use crate::abi::object::Object;
use crate::sys::*;

pub type EventChannel<I> = Object<rdma_event_channel, Events<I>>;

pub struct Events<I> {
    queue: Mutex<Option<Queue<CmEvent<I>>>>,
    is_closed: AtomicBool,
}

/// An event that the program has not taken yet.
pub struct CmEvent<I> {
    kind: rdma_cm_event_type,
    status: c_int,
    id: Pointer<rdma_cm_id>,
    /// The identifier of a connection request, which the program gets with the event.
    pub new_id: Option<Arc<Object<rdma_cm_id, I>>>,
    pub private_data: Vec<u8>,
    /// What we should allow the peer, and what it allows us.
    pub read_depths: (u8, u8),
    /// The way to a UD queue pair, its number and its Q_Key.
    pub datagrams: Option<(ibv_ah_attr, u32, u32)>,
}

impl<I> CmEvent<I> {
    pub fn new(id: &Object<rdma_cm_id, I>, kind: rdma_cm_event_type, status: c_int) -> Self {
        let (id, private_data) = (Pointer(id.public()), Vec::new());
        Self { kind, status, id, new_id: None, private_data, read_depths: (0, 0), datagrams: None }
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

impl<I> EventChannel<I> {
    pub fn create() -> Result<Arc<Self>> {
        let queue = Queue::new()?;
        let public = rdma_event_channel { fd: queue.descriptor() };
        let events = Events { queue: Mutex::new(Some(queue)), is_closed: AtomicBool::new(false) };
        Ok(Self::new(public, events))
    }

    pub fn push(&self, owner: &Owner, event: CmEvent<I>) {
        if let Some(queue) = &*lock(&self.queue) {
            queue.push(owner, event);
        }
    }

    pub fn withdraw(&self, owner: &Owner) -> Vec<CmEvent<I>> {
        lock(&self.queue).as_ref().map(|queue| queue.withdraw(owner)).unwrap_or_default()
    }

    pub fn would_block(&self) -> bool {
        lock(&self.queue).as_ref().is_some_and(Queue::would_block)
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::SeqCst)
    }

    pub fn close(&self) {
        public::count::<rdma_event_channel>(-1);
        self.is_closed.store(true, Ordering::SeqCst);
        let queue = lock(&self.queue).take();
        drop(queue);
    }

    pub fn pop(&self) -> Option<*mut rdma_cm_event> {
        let (owner, event) = lock(&self.queue).as_ref()?.pop()?;
        let CmEvent { kind, status, id: Pointer(id), .. } = event;
        let (id, listen_id) =
            event.new_id.map_or((id, ptr::null_mut()), |new_id| (new_id.publish(), id));
        let public = rdma_cm_event { id, listen_id, event: kind, status, ..Default::default() };
        let (mut private_data, len) = ([0; 256], event.private_data.len().min(u8::MAX.into()));
        private_data[..len].copy_from_slice(&event.private_data[..len]);
        let delivered = Box::into_raw(Box::new(Delivered { public, owner, private_data }));
        // SAFETY: it was boxed just now, and stays in place until it is acknowledged.
        unsafe {
            let data = (&raw const (*delivered).private_data).cast();
            (*delivered).public.param.conn = rdma_conn_param {
                private_data: if len == 0 { ptr::null() } else { data },
                private_data_len: len as u8,
                responder_resources: event.read_depths.0,
                initiator_depth: event.read_depths.1,
                ..Default::default()
            };
            // Both forms start with the private data.
            if let Some(found) = event.datagrams {
                let param = &mut (*delivered).public.param.ud;
                (param.ah_attr, param.qp_num, param.qkey) = found;
            }
        }
        Some(delivered.cast())
    }
}
