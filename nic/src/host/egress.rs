//! What lies between an interface and the wire that may treat a socket's packets apart from ours.

use std::{fs, io};

use super::interface::{Interface, index_in, with_lower_interfaces};
use super::netlink::{Netlink, Request, attribute, text};

/// The length of `struct tcmsg`.
const HEADER_LEN: usize = 20;

/// These pass a frame on as it is, with no route to look up and no rule of IP's to apply.
const PLAIN_KINDS: [&str; 6] = ["bond", "bridge", "macvlan", "tun", "veth", "vlan"];

/// It stays with the network namespace in which it was opened.
pub(crate) struct Egress {
    netlink: Netlink,
    /// If a bridge is on the way, and the kernel has a firewall.
    netfilter: Option<Netlink>,
    interface: u32,
}

impl Egress {
    pub fn open(interface: u32) -> io::Result<Self> {
        let mut netlink = Netlink::open()?;
        let has_bridge = with_lower_interfaces(&mut netlink, interface)?.iter().any(is_bridge);
        let netfilter = match has_bridge.then(Netlink::open_netfilter) {
            Some(Err(error)) if error.raw_os_error() == Some(libc::EPROTONOSUPPORT) => None,
            opened => opened.transpose()?,
        };
        Ok(Self { netlink, netfilter, interface })
    }

    /// Its rules may track connections, and would see only what arrives for us.
    fn has_bridge_table(&mut self) -> bool {
        let kind = (libc::NFNL_SUBSYS_NFTABLES << 8 | libc::NFT_MSG_GETTABLE) as u16;
        let request = Request::new(kind, libc::NLM_F_DUMP, &[libc::NFPROTO_BRIDGE as u8, 0, 0, 0]);
        // It fails where there is no nftables.
        self.netfilter.as_mut().is_some_and(|netfilter| {
            netfilter.query(&request, |_| Some(())).is_ok_and(|tables| !tables.is_empty())
        })
    }

    /// Why a connection has to stay with the kernel, as things are now.
    pub fn obstacle(&mut self) -> io::Result<Option<String>> {
        let interfaces = with_lower_interfaces(&mut self.netlink, self.interface)?;
        if let Some(obstacle) = interfaces.iter().find_map(obstacle_in) {
            return Ok(Some(obstacle));
        }
        if self.has_bridge_table() {
            return Ok(Some("the firewall has rules for bridges".into()));
        }
        let request = Request::new(libc::RTM_GETQDISC, libc::NLM_F_DUMP, &[0; HEADER_LEN]);
        let mut added = self.netlink.query(&request, |body| {
            let (header, attributes) = body.split_at_checked(HEADER_LEN)?;
            let owner = interfaces.iter().find(|it| Some(it.index) == index_in(header))?;
            let (kind, name) = (text(attribute(attributes, &[libc::TCA_KIND])?), &owner.name);
            // Those that the kernel adds by itself have no handle.
            (header[8..12] != [0; 4]).then(|| {
                format!(
                    "it would go round the {} qdisc of {}",
                    kind.escape_debug(),
                    name.escape_debug()
                )
            })
        })?;
        Ok(added.pop())
    }
}

/// The same for what the interface itself is.
pub(crate) fn obstacle_in(interface: &Interface) -> Option<String> {
    let (kind, name) = (interface.kind.as_deref()?, interface.name.escape_debug());
    if !PLAIN_KINDS.contains(&kind) {
        let kind = kind.escape_debug();
        return Some(format!(
            "{name} is a {kind} device, which may treat a socket's packets apart"
        ));
    }
    // Connection tracking would then see what arrives for us, and nothing of what we send.
    let all_call = |table| {
        fs::read(format!("/proc/sys/net/bridge/bridge-nf-call-{table}"))
            .is_ok_and(|it| it != b"0\n")
    };
    (is_bridge(interface)
        && (interface.calls_ip_firewall || all_call("iptables") || all_call("ip6tables")))
    .then(|| format!("the bridge {name} shows its frames to the IP firewall (br_netfilter)"))
}

fn is_bridge(interface: &Interface) -> bool {
    interface.kind.as_deref() == Some("bridge")
}
