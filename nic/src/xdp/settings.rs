//! What the caller asks for, and the sizes of rings and memory that follow from it.

use std::ops::RangeInclusive;

use crate::host::Interface;
use crate::port::ETHERNET_HEADER;
use crate::port::error::Cause;
use crate::port::lent::MAX_FRAMES;

const RING_SIZES: RangeInclusive<u32> = 64..=32_768;
/// Frames that wait in a longer ring leave the cache, and hold up the short messages behind them.
const MAX_TRANSMIT_CHUNKS: usize = 256;
/// `XDP_PACKET_HEADROOM`: the start of each chunk, which holds none of the frame.
const HEADROOM: usize = 256;
/// The two sizes that the kernel allows.
const SMALL_CHUNK: usize = 2048;
const LARGE_CHUNK: usize = 4096;
/// The kernel sends no frame in many more (`MAX_SKB_FRAGS`).
const MAX_FRAGS: usize = 16;
/// Our TCP's default.
const TCP_WINDOW: usize = 1 << 20;
/// IPv6, and TCP with timestamps.
const PACKET_HEADERS: usize = 72;
/// RFC 791 §3.1.
const MIN_MTU: usize = 576;

/// How to open an [`XdpPort`](super::XdpPort).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct XdpSettings {
    /// The entries of each ring: a power of two from 64 to 32,768. Each takes 2 KiB of locked
    /// memory on each queue, or 4 KiB above an MTU of 1,778. The default is the least that holds a
    /// TCP window of 1 MiB, since more pages mean more misses in the TLB.
    pub ring_size: Option<u32>,
    /// Run the driver from [`Port::receive`](crate::Port::receive). It helps on adapters, and slows
    /// veth down.
    pub busy_poll: bool,
}

/// What all the sockets of a port have in common.
#[derive(Clone, Copy)]
pub(super) struct Config {
    pub interface: u32,
    pub queues: u32,
    /// Each takes the queues in turn, and sends on its first.
    pub engines: u32,
    pub max_frame: usize,
    pub chunk: usize,
    /// How much of a frame one chunk holds.
    pub chunk_data: usize,
    pub ring: usize,
    /// Those of a queue for receiving. With our ring full and a batch lent, the driver's ring is still
    /// full too, so that a stopped process leaves the kernel its traffic.
    pub receive_chunks: usize,
    /// A queue that sends has so many more.
    pub transmit_chunks: usize,
    pub busy_poll: bool,
}

impl Config {
    pub fn new(interface: &Interface, settings: &XdpSettings, engines: u32) -> Result<Self, Cause> {
        if engines > interface.receive_queues {
            return Err(Cause::FewQueues { engines });
        }
        let frame = interface.mtu + ETHERNET_HEADER;
        // These tell the adapter a buffer's size in whole KiB, and would cut a full frame in two.
        let rounds_down = matches!(interface.driver.as_deref(), Some("igb" | "igc" | "ixgbe"));
        let fits = frame + HEADROOM <= SMALL_CHUNK && !rounds_down;
        let chunk = if fits { SMALL_CHUNK } else { LARGE_CHUNK };
        let chunk_data = chunk - HEADROOM;
        let ring = match settings.ring_size {
            Some(size) if size.is_power_of_two() && RING_SIZES.contains(&size) => size as usize,
            Some(size) => return Err(Cause::RingSize { size }),
            None => {
                let frames = TCP_WINDOW.div_ceil(interface.mtu.max(MIN_MTU) - PACKET_HEADERS);
                (frames * frame.div_ceil(chunk_data) + MAX_FRAMES).next_power_of_two()
            }
        };
        // A driver that has no ring of its own never works without copying.
        let for_driver = match interface.receive_ring as usize {
            0 => 0,
            buffers => buffers + MAX_FRAMES + MAX_FRAGS,
        };
        Ok(Self {
            engines,
            receive_chunks: ring + for_driver,
            interface: interface.index,
            queues: interface.receive_queues,
            max_frame: frame.min(MAX_FRAGS * chunk_data),
            chunk,
            chunk_data,
            ring,
            transmit_chunks: ring.min(MAX_TRANSMIT_CHUNKS),
            busy_poll: settings.busy_poll,
        })
    }

    /// Of all the queues together.
    pub fn locked_memory(&self) -> usize {
        let [queues, engines] = [self.queues, self.engines].map(|count| count as usize);
        (queues * self.receive_chunks + engines * self.transmit_chunks) * self.chunk
    }
}
