//! The interface through which the kernel shares a DPDK port.
#![allow(unsafe_code)]

use std::io::IoSlice;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::{fs, io};

use placewire_sys::background::Background;
use placewire_sys::fork::Private;
use placewire_sys::packet::VNET_HEADER_LEN;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::error::Cause;
use super::shim::pw_delivery;
use crate::Mac;
use crate::host::{self, configure};

/// The kernel puts the first free number in place of `%d`.
const NAME_PATTERN: &str = "placewire%d";
/// How many of the kernel's frames may wait for the port to be polled. Further ones are lost.
const BACKLOG: usize = 1024;

/// A tap, which the kernel removes when it is closed.
pub(super) struct Tap {
    pub index: u32,
    name: String,
    file: Arc<Private<OwnedFd>>,
    from_kernel: Receiver<Box<[u8]>>,
    _reader: Background,
}

impl Tap {
    pub fn create() -> Result<Self, Cause> {
        let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let made = Private::open(|| Ok(rustix::fs::open("/dev/net/tun", flags, Mode::empty())?))
            .and_then(|file| Ok((attach(&file)?, Arc::new(file))));
        let (name, file) = made.map_err(|error: io::Error| match error.kind() {
            io::ErrorKind::PermissionDenied => Cause::NoPrivilege,
            _ => Cause::Tap(error),
        })?;
        let interface = host::interfaces()?.into_iter().find(|interface| interface.name == name);
        let index = interface.ok_or(io::Error::from(io::ErrorKind::NotFound))?.index;

        let (sender, from_kernel) = mpsc::sync_channel(BACKLOG);
        let source = Arc::clone(&file);
        let reader = Background::start("placewire-tap", move |stop| {
            let mut frame = vec![0; 1 << 16];
            while stop.wait_for(source.as_fd(), None) {
                match rustix::io::read(&**source, &mut frame[..]) {
                    // The tap offers no offloads, so the header asks for none.
                    Ok(len) => drop(sender.try_send(frame[VNET_HEADER_LEN..len].into())),
                    Err(Errno::AGAIN | Errno::INTR) => {}
                    // Somebody has deleted the interface.
                    Err(_) => return,
                }
            }
        })?;
        Ok(Self { index, name, file, from_kernel, _reader: reader })
    }

    /// Makes the tap look like the port, and brings it up.
    pub fn configure(
        &self,
        mac: Mac,
        mtu: usize,
        address: Option<(IpAddr, u8)>,
        gateway: Option<IpAddr>,
    ) -> Result<(), Cause> {
        configure::set_link(self.index, mac, mtu)?;
        // A virtual port has a new MAC on each run, so its neighbours are told at once. These only
        // save time, and a container may not allow them.
        for (version, setting, value) in [
            ("ipv4", "arp_notify", "1"),
            ("ipv6", "ndisc_notify", "1"),
            ("ipv6", "accept_dad", "0"),
        ] {
            let _ =
                fs::write(format!("/proc/sys/net/{version}/conf/{}/{setting}", self.name), value);
        }
        if let Some((address, prefix)) = address {
            configure::add_address(self.index, address, prefix)
                .map_err(|error| Cause::Address(address, prefix, error))?;
        }
        configure::set_up(self.index)?;
        gateway.map_or(Ok(()), |gateway| {
            configure::add_gateway(self.index, gateway).map_err(|e| Cause::Gateway(gateway, e))
        })
    }

    /// Gives the kernel a frame, which it may drop as any interface would.
    pub fn deliver(&self, frame: &[u8], how: &pw_delivery) {
        let (before, checksum, after) = match usize::from(how.checksum_at) {
            0 => (frame, &[][..], &[][..]),
            at => (&frame[..at], &how.checksum[..], &frame[at + how.checksum.len()..]),
        };
        let parts = [&how.virtio_header, before, checksum, after].map(IoSlice::new);
        let _ = rustix::io::writev(&**self.file, &parts);
    }

    /// The next frame that the kernel has sent. It makes no system call.
    #[inline]
    pub fn next_frame(&self) -> Option<Box<[u8]>> {
        self.from_kernel.try_recv().ok()
    }
}

/// Makes the interface, and returns its name.
fn attach(file: &OwnedFd) -> io::Result<String> {
    let mut request = host::ifreq(NAME_PATTERN);
    request.ifr_ifru.ifru_flags = (libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR) as _;
    // SAFETY: this command reads and writes one `ifreq`.
    if unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, &mut request) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(request.ifr_name.iter().take_while(|&&c| c != 0).map(|&c| char::from(c as u8)).collect())
}
