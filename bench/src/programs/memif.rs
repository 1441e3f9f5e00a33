//! A memif link, set up in the same way for placewire and for the raw link.

use lab::Host;
use tempfile::TempDir;

use crate::Result;
use crate::rig::Rig;

pub(super) const ETHERNET_HEADER: u32 = 14;

/// The driver's own size of buffer.
const LEAST_BUFFER: u32 = 2048;

pub(super) struct Memif {
    pub client: Host,
    pub server: Host,
    /// Holds the socket, as the working directory of both ends.
    pub directory: TempDir,
    buffer: u32,
}

impl Memif {
    pub fn new(rig: &Rig, mtu: u32) -> Result<Self> {
        let directory = TempDir::new_in(rig.scratch()).map_err(|e| format!("no directory: {e}"))?;
        // The driver corrupts a frame that needs several buffers.
        let buffer = (mtu + ETHERNET_HEADER).next_multiple_of(LEAST_BUFFER);
        Ok(Self { client: Host::new(), server: Host::new(), directory, buffer })
    }

    /// DPDK's arguments for the end with this role: `server` or `client`.
    pub fn arguments(&self, role: &str) -> String {
        format!(
            "--no-huge -m 256 --no-pci --vdev=net_memif0,role={role},bsize={},\
             socket=/proc/self/cwd/link,socket-abstract=no",
            self.buffer
        )
    }
}
