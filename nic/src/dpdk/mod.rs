//! The DPDK port: one queue of any poll-mode driver, and a tap for all other traffic.
//!
//! The kernel sees the tap as the port itself, so it keeps the addresses, routes and neighbours.
//! Its frames move only while [`Port::receive`] is being called.

mod cutter;
mod device;
mod driver;
mod eal;
mod error;
mod memif;
mod memory;
mod shim;
mod tap;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::BorrowedFd;

pub use error::DpdkError;

use self::device::Device;
use self::driver::Driver;
use self::eal::PortOwner;
use self::error::Cause;
use self::shim::BURST;
use self::tap::Tap;
use crate::port::{Steering, ends};
use crate::{Frame, LargeFrame, Mac, Offloads, Port, PortCounters};

const DEFAULT_MTU: usize = 1500;

/// How to open a [`DpdkPort`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DpdkSettings {
    /// DPDK's own arguments, quoted as for a shell. They have to name exactly one port.
    ///
    /// With `--no-huge`, a memif client uses zero-copy mode unless its device says `zero-copy=no`.
    /// Its server can then read and write all of DPDK's memory.
    pub eal_arguments: String,
    /// The address and the prefix length to give the tap.
    pub address: Option<(IpAddr, u8)>,
    /// The tap's default route, which ranks below any that the host has.
    pub gateway: Option<IpAddr>,
    /// The MTU of the port and the tap: 1,500 by default, and at most 16,384.
    pub mtu: Option<usize>,
}

/// A [`Port`] on a DPDK device. A process can have one at a time.
pub struct DpdkPort {
    device: Device,
    tap: Tap,
    steering: Steering,
    driver: Driver,
    mac: Mac,
    /// Frames of the kernel are queued, which the caller does not know to flush.
    is_forwarding: bool,
    counters: PortCounters,
}

impl DpdkPort {
    /// Starts the port, and makes its tap in the calling thread's network namespace.
    ///
    /// It waits up to ten seconds for the link. DPDK starts only once in a process, so every call
    /// has to give the same arguments.
    pub fn open(settings: &DpdkSettings) -> Result<Self, DpdkError> {
        Ok(Self::start(settings)?)
    }

    fn start(settings: &DpdkSettings) -> Result<Self, Cause> {
        let tap = Tap::create()?;
        let owner = PortOwner::take(&settings.eal_arguments)?;
        let (driver, mac) = (Driver::of(&owner.info), owner.info.mac);
        let mtu = settings.mtu.unwrap_or(DEFAULT_MTU);
        let is_ipv6 = settings.address.is_some_and(|(address, _)| address.is_ipv6());
        let device = Device::start(owner, &driver, mtu, is_ipv6)?;
        tap.configure(mac, mtu, settings.address, settings.gateway)?;
        let steering = Steering::new(tap.index)?;
        Ok(Self {
            device,
            tap,
            steering,
            driver,
            mac,
            is_forwarding: false,
            counters: PortCounters::default(),
        })
    }

    /// The index of the tap, for [`HostRoutes`](crate::host::HostRoutes).
    pub fn interface(&self) -> u32 {
        self.tap.index
    }

    /// What the port runs on, such as `net_memif driver, zero-copy, software checksums`.
    pub fn mode(&self) -> String {
        let offloads = &self.device.offloads;
        let checksums = match (offloads.fills_checksums, offloads.verifies_checksums) {
            (true, true) => "offloaded checksums",
            (false, false) => "software checksums",
            _ => "checksums offloaded one way",
        };
        let words = [
            self.driver.is_zero_copy().then_some("zero-copy"),
            Some(checksums),
            (offloads.large_frame > 0).then_some("segmentation"),
            offloads.merges.then_some("merged receives"),
        ];
        let words = Vec::from_iter(words.into_iter().flatten());
        format!("{} driver, {}", self.driver.name, words.join(", "))
    }

    /// Sends what the kernel has sent to the tap. With the ring full, a frame of it is lost.
    #[inline]
    fn forward_from_kernel(&mut self) {
        for frame in (0..BURST).map_while(|_| self.tap.next_frame()) {
            let Some(room) = self.device.reserve(frame.len()) else { break };
            room.copy_from_slice(&frame);
            self.is_forwarding |= self.device.commit(frame.len(), false);
        }
        self.is_forwarding = self.is_forwarding && !self.device.flush();
    }
}

impl Port for DpdkPort {
    fn mac(&self) -> Mac {
        self.mac
    }

    fn max_frame(&self) -> usize {
        self.device.max_frame
    }

    fn offloads(&self) -> Offloads {
        Offloads {
            checksums: self.device.offloads.fills_checksums,
            large_payload: self.device.large_payload(),
        }
    }

    fn steer(&mut self, local: SocketAddr, remote: Option<SocketAddr>) -> io::Result<()> {
        if self.device.is_inherited() {
            let why = "a dpdk port belongs to the process that opened it, not to a forked child";
            return Err(io::Error::new(io::ErrorKind::ResourceBusy, why));
        }
        self.steering.insert(local, remote);
        Ok(())
    }

    fn unsteer(&mut self, local: SocketAddr, remote: Option<SocketAddr>) {
        self.steering.remove(local, remote);
    }

    #[inline]
    fn receive(&mut self) -> usize {
        // Frames come in runs of one flow, which need only one look-up.
        let mut last = None;
        let is_ours = |frame: &[u8]| {
            frame.starts_with(&self.mac)
                && ends(frame).is_some_and(|ends| {
                    if last != Some(ends) {
                        last = self.steering.takes(ends).then_some(ends);
                    }
                    last.is_some()
                })
        };
        self.device.receive(is_ours, |frame, how| self.tap.deliver(frame, how));
        self.forward_from_kernel();
        self.counters.received += self.device.batch.len() as u64;
        self.device.batch.len()
    }

    #[inline]
    fn frame(&self, index: usize) -> Frame<'_> {
        self.device.batch.frame(index)
    }

    #[inline]
    fn release(&mut self) {
        self.device.release();
    }

    #[inline]
    fn reserve(&mut self, len: usize) -> Option<&mut [u8]> {
        self.device.reserve(len)
    }

    #[inline]
    fn commit(&mut self, len: usize) {
        self.counters.sent += u64::from(self.device.commit(len, true));
    }

    #[inline]
    fn send_large(&mut self, frame: LargeFrame<'_>) -> bool {
        let is_queued = self.device.send_large(frame);
        self.counters.sent += u64::from(is_queued);
        is_queued
    }

    #[inline]
    fn flush(&mut self) -> bool {
        self.device.flush()
    }

    fn descriptor(&self, _: usize) -> Option<BorrowedFd<'_>> {
        None
    }

    fn counters(&self) -> PortCounters {
        let (dropped, invalid_descriptors) = (self.device.dropped(), self.device.refused);
        PortCounters { dropped, invalid_descriptors, ..self.counters }
    }
}
