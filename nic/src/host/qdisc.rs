//! Whether traffic control is set up on an interface.

use std::io;

use super::interface::index_in;
use super::netlink::{Netlink, Request, attribute, text};

/// The length of `struct tcmsg`.
const HEADER_LEN: usize = 20;

/// It stays with the network namespace in which it was opened.
pub(crate) struct TrafficControl {
    netlink: Netlink,
    interface: u32,
}

impl TrafficControl {
    pub fn open(interface: u32) -> io::Result<Self> {
        Ok(Self { netlink: Netlink::open()?, interface })
    }

    /// One that somebody has added. Those that the kernel adds by itself have no handle.
    pub fn queueing_discipline(&mut self) -> io::Result<Option<String>> {
        let request = Request::new(libc::RTM_GETQDISC, libc::NLM_F_DUMP, &[0; HEADER_LEN]);
        let mut kinds = self.netlink.query(&request, |body| {
            let (header, attributes) = body.split_at_checked(HEADER_LEN)?;
            let is_added = index_in(header)? == self.interface && header[8..12] != [0; 4];
            attribute(attributes, &[libc::TCA_KIND]).filter(|_| is_added).map(text)
        })?;
        Ok(kinds.pop())
    }
}
