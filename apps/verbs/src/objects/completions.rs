//! A completion queue and its channel.

use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Waker;

use placewire::{Buffer, CompletionQueue};
use rustc_hash::FxHashMap;

use super::status::QpRecord;
use crate::abi::events::{Owner, Pointer, Queue};
use crate::abi::object::Object;
use crate::sys::*;

pub type CompletionChannel = Object<ibv_comp_channel, Arc<Queue<Pointer<ibv_cq>>>>;
pub type Cq = Object<ibv_cq, Completions>;

pub struct Completions {
    pub queue: CompletionQueue,
    /// By the id of their queue pair. The completions of one that is gone are dropped.
    pub records: Mutex<FxHashMap<u64, QpRecord>>,
    /// Buffers for inline data, which come back with completions.
    pub spare: Mutex<Vec<Buffer>>,
    /// How many completions the program has taken.
    pub delivered: AtomicUsize,
    pub channel: Option<Arc<CompletionChannel>>,
    /// Puts an event on the channel.
    pub waker: OnceLock<Waker>,
    pub owner: Owner,
}

impl Drop for Completions {
    fn drop(&mut self) {
        if let Some(channel) = &self.channel {
            channel.withdraw(&self.owner);
        }
    }
}
