//! A protection domain.

use std::sync::Arc;

use placewire::ProtectionDomain;

use super::context::{AsyncQueue, ContextHandle};
use crate::abi::object::Object;
use crate::sys::*;

pub type Pd = Object<ibv_pd, Domain>;

pub struct Domain {
    pub domain: ProtectionDomain,
    pub context: ContextHandle,
    pub events: Arc<AsyncQueue>,
}
