//! A memif link, set up in the same way for placewire and for the raw link.

use lab::Host;
use tempfile::TempDir;

use crate::Result;
use crate::rig::Rig;

pub(super) struct Memif {
    pub client: Host,
    pub server: Host,
    /// Holds the socket, as the working directory of both ends.
    pub directory: TempDir,
}

impl Memif {
    pub fn new(rig: &Rig) -> Result<Self> {
        let directory = TempDir::new_in(rig.scratch()).map_err(|e| format!("no directory: {e}"))?;
        Ok(Self { client: Host::new(), server: Host::new(), directory })
    }

    /// DPDK's arguments for the end with this role: `server` or `client`.
    pub fn arguments(role: &str) -> String {
        format!(
            "--no-huge -m 256 --no-pci --single-file-segments \
             --vdev=net_memif0,role={role},zero-copy=yes,bsize=2048,\
             socket=/proc/self/cwd/link,socket-abstract=no"
        )
    }
}
