//! The requests that a program builds with the `ibv_wr_` calls, until it posts them.

use std::sync::Mutex;

use crate::abi::session::Session;
use crate::sys::*;

#[derive(Default)]
pub struct Builder {
    pub session: Session,
    pub requests: Mutex<Requests>,
}

/// The lists may still move, so a request names its entries, and an inline entry its bytes, by offset.
#[derive(Default)]
pub struct Requests {
    pub list: Vec<ibv_send_wr>,
    pub entries: Vec<ibv_sge>,
    pub inline: Vec<u8>,
}

// SAFETY: the pointers in a request are the program's, and are followed only in its own calls.
unsafe impl Send for Requests {}
