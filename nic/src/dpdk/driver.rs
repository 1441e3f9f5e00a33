//! What a poll-mode driver can carry, which the virtual ones do not report truly.

use super::error::Cause;
use super::shim::{pw_device_info, pw_settings, text};
use crate::LargeFrame;
use crate::port::ETHERNET_HEADER;

const STANDARD_MTU: usize = 1500;
/// RFC 791's least, or RFC 8200's.
const LEAST_MTU: [usize; 2] = [576, 1280];
/// One buffer has to hold a frame, and a pool some thousands of them.
const LARGEST_MTU: usize = 16_384;
/// What af_packet keeps for itself in each frame of its rings.
const AF_PACKET_OVERHEAD: usize = 80;
const DEFAULT_BUFFER: usize = 2048;
const LARGEST_BUFFER: usize = 32_768;
const VLAN_TAGS_AND_CRC: usize = 12;

const VIRTUAL: [&str; 6] =
    ["net_af_", "net_netvsc", "net_pcap", "net_tap", "net_vhost", "net_virtio"];

const RING: u16 = 1024;
/// In zero-copy mode memif refills its ring only 32 buffers at a time.
const LEAST_ZERO_COPY_RING: u16 = 64;
/// A virtio queue has to hold the 33 buffers of a merged frame, with some to spare.
const LEAST_VIRTIO_QUEUE: usize = 128;
/// The most that net_tap can be told. It counts the Ethernet header when it cuts a frame.
const TAP_MTU: usize = 1504;
const TAP_SEGMENTS: usize = 64;
/// The least that i40e and iavf cut to. Not every driver checks its adapter's limit.
const LEAST_SEGMENT: usize = 256;

/// Which large frames a driver cuts up properly.
#[derive(Clone, Copy)]
pub(super) struct Segmentation {
    is_tap: bool,
}

impl Segmentation {
    #[inline]
    pub fn takes(self, frame: &LargeFrame<'_>) -> bool {
        // net_tap cuts only IPv4, and sums a segment wrongly if a buffer ends at an odd byte of it.
        let suits_tap = || {
            frame.headers[ETHERNET_HEADER] >> 4 == 4
                && frame.segment.is_multiple_of(2)
                && frame.payload[0].len() + frame.payload[1].len() <= TAP_SEGMENTS * frame.segment
        };
        frame.segment >= LEAST_SEGMENT && (!self.is_tap || suits_tap())
    }
}

pub(super) struct Driver {
    pub name: String,
    pub device: String,
    /// Its frames may come from a kernel, without passing a wire.
    pub is_virtual: bool,
    arguments: String,
    reported_max_frame: usize,
}

impl Driver {
    pub fn of(port: &pw_device_info) -> Self {
        let name = text(&port.driver);
        Self {
            is_virtual: VIRTUAL.iter().any(|start| name.starts_with(start)),
            name,
            device: text(&port.name),
            arguments: text(&port.arguments),
            reported_max_frame: port.max_frame as usize,
        }
    }

    fn argument(&self, key: &str) -> Option<&str> {
        self.arguments.rsplit(',').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
    }

    fn number(&self, key: &str) -> Option<usize> {
        self.argument(key)?.parse().ok()
    }

    pub fn segmentation(&self) -> Segmentation {
        Segmentation { is_tap: self.name == "net_tap" }
    }

    pub fn is_memif(&self) -> bool {
        self.name == "net_memif"
    }

    /// Whether its link comes up only once some peer chooses to connect.
    pub fn waits_for_peer(&self) -> bool {
        self.is_memif() && matches!(self.argument("role"), Some("server" | "master"))
    }

    fn is_memif_client(&self) -> bool {
        self.is_memif() && !self.waits_for_peer()
    }

    fn memif_ring(&self) -> u16 {
        self.number("rsize").map_or(RING, |log| 1 << log.min(14))
    }

    /// Whether its frames lie in memory that the peer maps. Only a memif client's can, and only
    /// if it is asked to: that memory holds our pointers too.
    pub fn is_zero_copy(&self) -> bool {
        self.is_memif_client() && self.argument("zero-copy").is_some_and(|it| it.contains("yes"))
    }

    pub fn has_ring_for_zero_copy(&self) -> bool {
        self.memif_ring() >= LEAST_ZERO_COPY_RING
    }

    /// The client sizes a memif's rings. With 256 buffers they stay in both ends' caches, which about
    /// doubles the rate.
    pub fn ring_choice(&self) -> Option<&'static str> {
        (self.is_memif_client() && self.argument("rsize").is_none()).then_some("rsize=8")
    }

    /// Its arguments and one more, which overrides any before it.
    pub fn arguments_with(&self, more: &str) -> String {
        let comma = if self.arguments.is_empty() { "" } else { "," };
        format!("{}{comma}{more}", self.arguments)
    }

    pub fn memif_socket(&self) -> &str {
        self.argument("socket").unwrap_or("/run/memif.sock")
    }

    /// How to set the driver up, so that it carries packets of `mtu` bytes.
    pub fn settings_for(&self, mtu: usize, is_ipv6: bool) -> Result<pw_settings, Cause> {
        let least = LEAST_MTU[usize::from(is_ipv6)];
        if mtu < least {
            return Err(Cause::MtuTooSmall { mtu, least });
        }
        let buffer = |key| self.number(key).unwrap_or(DEFAULT_BUFFER);
        let frame = mtu.min(LARGEST_MTU) + ETHERNET_HEADER;
        // These two refuse a larger MTU, and yet carry whatever fits in one of their own buffers.
        // memif accepts more than that, and corrupts it.
        let (max_frame, setting, cure) = match self.name.as_str() {
            "net_memif" => {
                let size = frame.next_multiple_of(2048);
                (buffer("bsize"), STANDARD_MTU, format!("add `bsize={size}` at both ends"))
            }
            "net_af_packet" => {
                let size = (frame + AF_PACKET_OVERHEAD).next_power_of_two();
                let room = buffer("framesz").saturating_sub(AF_PACKET_OVERHEAD);
                (room, STANDARD_MTU, format!("add `blocksz={size},framesz={size}`"))
            }
            "net_tap" if frame <= TAP_MTU => (self.reported_max_frame, frame, "lower it".into()),
            _ => (self.reported_max_frame, mtu, "lower it".into()),
        };
        let most = max_frame.saturating_sub(ETHERNET_HEADER).min(LARGEST_MTU);
        if mtu > most {
            let cure = if mtu > LARGEST_MTU { "lower it".into() } else { cure };
            return Err(Cause::MtuTooLarge { mtu, driver: self.name.clone(), most, cure });
        }
        // af_packet insists on buffers as large as its own. In zero-copy mode ours stand in for
        // memif's, whose peer must never have to chain them. Adapters count theirs in whole KiB.
        let is_zero_copy = self.is_zero_copy();
        let own = buffer(if is_zero_copy { "bsize" } else { "framesz" });
        let buffer = (frame + VLAN_TAGS_AND_CRC).max(own).clamp(DEFAULT_BUFFER, LARGEST_BUFFER);
        let has_room = self.number("queue_size").is_none_or(|size| size >= LEAST_VIRTIO_QUEUE);
        Ok(pw_settings {
            mtu: setting as u16,
            buffer: buffer.next_multiple_of(1024) as u16,
            ring: if is_zero_copy { self.memif_ring() } else { RING },
            may_segment: has_room && (!self.segmentation().is_tap || frame <= TAP_MTU),
            may_merge: has_room,
            is_zero_copy,
        })
    }
}
