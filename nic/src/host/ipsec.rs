//! The host's IPsec policies, which can claim a connection long after its handshake.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};

use super::netlink::{Netlink, Request, attribute, u16_at};

const XFRM_MSG_GETPOLICY: u16 = 0x15;
const XFRMNLGRP_POLICY: u32 = 4;
const XFRMA_TMPL: u16 = 5;
const XFRMA_MARK: u16 = 21;
const XFRMA_IF_ID: u16 = 31;
const XFRM_POLICY_IN: u8 = 0;
const XFRM_POLICY_OUT: u8 = 1;
const XFRM_POLICY_BLOCK: u8 = 1;
/// `struct xfrm_userpolicy_info`, which starts with its selector.
const INFO_LEN: usize = 168;

/// One end of a selector.
struct SelectorEnd {
    address: [u8; 16],
    prefix: u32,
    port: u16,
    port_mask: u16,
}

impl SelectorEnd {
    fn matches(&self, end: SocketAddr) -> bool {
        let address = match end.ip() {
            IpAddr::V4(address) => u128::from(address.to_bits()) << 96,
            IpAddr::V6(address) => address.to_bits(),
        };
        (address ^ u128::from_be_bytes(self.address)).leading_zeros() >= self.prefix
            && (end.port() ^ self.port) & self.port_mask == 0
    }
}

/// A policy that does something to TCP.
struct Policy {
    is_ipv4: bool,
    local: SelectorEnd,
    remote: SelectorEnd,
}

impl Policy {
    fn parse(body: &[u8]) -> Option<Self> {
        let (info, attributes) = body.split_first_chunk::<INFO_LEN>()?;
        let has = |kind| attribute(attributes, &[kind]).is_some();
        let end = |index: usize| {
            Some(SelectorEnd {
                address: *info[16 * index..].first_chunk()?,
                port: u16::from_be(u16_at(info, 32 + 4 * index)?),
                port_mask: u16::from_be(u16_at(info, 34 + 4 * index)?),
                prefix: info[42 + index].into(),
            })
        };
        let (protocol, direction, action) = (i32::from(info[44]), info[160], info[161]);
        let (remote, local) = match direction {
            XFRM_POLICY_OUT => end(0).zip(end(1))?,
            XFRM_POLICY_IN => end(1).zip(end(0))?,
            _ => return None,
        };
        let is_ipv4 = i32::from(u16_at(info, 40)?) == libc::AF_INET;
        // One with a mark or an id sees only the packets of its tunnel interface.
        let applies =
            matches!(protocol, 0 | libc::IPPROTO_TCP) && !has(XFRMA_MARK) && !has(XFRMA_IF_ID);
        (applies && (has(XFRMA_TMPL) || action == XFRM_POLICY_BLOCK)).then_some(Self {
            is_ipv4,
            local,
            remote,
        })
    }
}

/// The policies of the calling thread's network namespace. Reading them needs `CAP_NET_ADMIN`.
pub struct IpsecPolicies {
    requests: Netlink,
    notifications: Netlink,
    policies: Vec<Policy>,
}

impl IpsecPolicies {
    /// `None` if the kernel has no IPsec.
    pub fn open() -> io::Result<Option<Self>> {
        let notifications = match Netlink::subscribe_xfrm(&[XFRMNLGRP_POLICY]) {
            Err(error) if error.raw_os_error() == Some(libc::EPROTONOSUPPORT) => return Ok(None),
            opened => opened?,
        };
        let requests = Netlink::subscribe_xfrm(&[])?;
        let mut this = Self { requests, notifications, policies: Vec::new() };
        this.read().map(|()| Some(this))
    }

    fn read(&mut self) -> io::Result<()> {
        let request = Request::new(XFRM_MSG_GETPOLICY, libc::NLM_F_DUMP, &[]);
        self.policies = self.requests.query(&request, Policy::parse)?;
        Ok(())
    }

    /// Takes in the changes that have made the descriptor readable. True if there were any.
    pub fn follow(&mut self) -> io::Result<bool> {
        let mut has_changed = false;
        has_changed |= !self.notifications.drain(|_| has_changed = true);
        if has_changed {
            self.read()?;
        }
        Ok(has_changed)
    }

    /// Whether any would protect or block this connection.
    pub fn cover(&self, local: SocketAddr, remote: SocketAddr) -> bool {
        let matches = |it: &Policy| it.local.matches(local) && it.remote.matches(remote);
        self.policies.iter().any(|it| it.is_ipv4 == local.is_ipv4() && matches(it))
    }
}

impl AsFd for IpsecPolicies {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.notifications.as_fd()
    }
}
