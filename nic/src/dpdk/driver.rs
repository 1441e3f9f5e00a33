//! What a poll-mode driver can carry, which the virtual ones do not report truly.

use super::error::Cause;
use super::shim::{pw_device_info, text};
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

pub(super) struct Sizes {
    /// The MTU that the driver is told.
    pub mtu: u16,
    /// The room in each buffer, which holds any frame that is sent.
    pub buffer: u16,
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

    pub fn is_memif(&self) -> bool {
        self.name == "net_memif"
    }

    /// Whether its link comes up only once some peer chooses to connect.
    pub fn waits_for_peer(&self) -> bool {
        self.is_memif() && self.argument("role") == Some("server")
    }

    pub fn memif_socket(&self) -> &str {
        self.argument("socket").unwrap_or("/run/memif.sock")
    }

    /// How to set the driver up, so that it carries packets of `mtu` bytes.
    pub fn sizes_for(&self, mtu: usize, is_ipv6: bool) -> Result<Sizes, Cause> {
        let least = LEAST_MTU[usize::from(is_ipv6)];
        if mtu < least {
            return Err(Cause::MtuTooSmall { mtu, least });
        }
        let buffer =
            |key| self.argument(key).and_then(|size| size.parse().ok()).unwrap_or(DEFAULT_BUFFER);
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
            _ => (self.reported_max_frame, mtu, "lower it".into()),
        };
        let most = max_frame.saturating_sub(ETHERNET_HEADER).min(LARGEST_MTU);
        if mtu > most {
            let cure = if mtu > LARGEST_MTU { "lower it".into() } else { cure };
            return Err(Cause::MtuTooLarge { mtu, driver: self.name.clone(), most, cure });
        }
        // af_packet insists on buffers as large as its own. Adapters count theirs in whole KiB.
        let own = self.argument("framesz").map_or(0, |_| buffer("framesz"));
        let buffer = (frame + VLAN_TAGS_AND_CRC).max(own).clamp(DEFAULT_BUFFER, LARGEST_BUFFER);
        Ok(Sizes { mtu: setting as u16, buffer: buffer.next_multiple_of(1024) as u16 })
    }
}
