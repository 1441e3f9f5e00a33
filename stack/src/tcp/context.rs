//! What all flows have in common.

use std::time::Duration;

use placewire_nic::{Port, Routes};
use smoltcp::wire::ETHERNET_HEADER_LEN;

use super::control::ControlQueue;
use super::handshake::Secret;
use super::receiver::Batch;
use super::settings::{Counters, Settings};
use super::timing::{MAX_BACKOFF, MIN_RTO};
use crate::memory::pool::Pool;
use crate::stream::MAX_RECORD;

const MIN_BUFFER: usize = 2 * MAX_RECORD;
const MAX_BUFFER: usize = 1 << 28;

pub(super) struct Context {
    pub routes: Box<dyn Routes>,
    pub pool: Pool,
    pub batch: Batch,
    pub control: ControlQueue,
    pub secret: Secret,
    pub counters: Counters,
    pub settings: Settings,
    /// How much a flow buffers in each direction.
    pub capacity: usize,
    pub port_mtu: usize,
    /// The most that the port takes in one frame to cut up, or 0.
    pub large_payload: usize,
}

impl Context {
    pub(super) fn new(
        port: &dyn Port,
        routes: Box<dyn Routes>,
        settings: Settings,
        seed: [u8; 32],
    ) -> Self {
        Self {
            routes,
            pool: Pool::default(),
            batch: Batch::default(),
            control: ControlQueue::new(port.mac()),
            secret: Secret(seed),
            counters: Counters::default(),
            settings: Settings { timeout: settings.timeout.max(MIN_RTO), ..settings },
            capacity: settings.buffer_size.clamp(MIN_BUFFER, MAX_BUFFER).next_multiple_of(4096),
            large_payload: port.offloads().large_payload,
            port_mtu: port.max_frame().saturating_sub(ETHERNET_HEADER_LEN),
        }
    }

    pub(super) fn max_wait(&self) -> Duration {
        MAX_BACKOFF.min(self.settings.timeout / 8)
    }
}
