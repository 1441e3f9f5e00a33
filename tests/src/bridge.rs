//! Hosts on a bridge that can lose, cut or delay their traffic.

use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use crate::delay::DelayLine;
use crate::topology::Subnet;
use crate::{Host, INTERFACE, Link, Node};

/// Two nodes, and any number more, on a bridge in a host of its own.
pub struct Bridge {
    /// 192.0.2.1, 2001:db8::1 and fe80::1, on the switch's `port1`.
    pub a: Node,
    /// 192.0.2.2, 2001:db8::2 and fe80::2, on the switch's `port2`.
    pub b: Node,
    /// The host of the bridge `br0`. Its ports see all frames, those that XDP takes too.
    pub switch: Host,
    pub(crate) link: Link,
    next_number: AtomicU8,
    _delay: Option<DelayLine>,
}

impl Bridge {
    /// Builds it.
    pub fn new(link: Link) -> Self {
        Self::build(link, None)
    }

    /// Builds it with `b` behind a delay line that takes `one_way` in each direction.
    pub fn delayed(link: Link, one_way: Duration) -> Self {
        Self::build(link, Some(one_way))
    }

    fn build(link: Link, delay: Option<Duration>) -> Self {
        let switch = Host::new();
        let bridges = if delay.is_some() { &["br0", "br1"][..] } else { &["br0"] };
        for bridge in bridges {
            switch.ip(&format!("link add {bridge} up type bridge mcast_snooping 0"));
        }
        let _delay = delay.map(|delay| DelayLine::new(&switch, ["br0", "br1"], link.mtu, delay));
        let a = attach(&switch, "br0", link, 1);
        let b = attach(&switch, bridges[bridges.len() - 1], link, 2);
        Self { a, b, switch, link, next_number: AtomicU8::new(3), _delay }
    }

    /// Adds a node with the next free number, from 3.
    pub fn add_node(&self) -> Node {
        attach(&self.switch, "br0", self.link, self.take_number())
    }

    pub(crate) fn take_number(&self) -> u8 {
        self.next_number.fetch_add(1, Ordering::Relaxed)
    }

    /// Drops this share of the TCP frames, at random, in both directions.
    pub fn lose_percent(&self, percent: f64) {
        let in_100_000 = (percent * 1000.0).round();
        self.filter(&format!(
            "meta l4proto tcp numgen random mod 100000 < {in_100_000} counter drop"
        ));
    }

    /// Drops every frame. The links stay up.
    pub fn cut(&self) {
        self.filter("counter drop");
    }

    /// Forwards every frame again.
    pub fn heal(&self) {
        self.filter("");
    }

    /// Replaces the nftables rules that forwarded frames pass.
    pub fn filter(&self, rules: &str) {
        self.switch.nft(&format!(
            "flush ruleset
             table bridge lab {{
                 chain forward {{
                     type filter hook forward priority 0
                     {rules}
                 }}
             }}\n"
        ));
    }

    /// How many frames the counters of the present rules have seen.
    pub fn dropped(&self) -> u64 {
        let rules = self.switch.command("nft").words("list ruleset").succeed().stdout;
        let counts = rules.split("counter packets ").skip(1);
        counts.filter_map(|rest| rest.split(' ').next()?.parse::<u64>().ok()).sum()
    }
}

fn attach(switch: &Host, bridge: &str, link: Link, number: u8) -> Node {
    let (host, port) = (Host::new(), format!("port{number}"));
    link.connect((&host, INTERFACE), (switch, &port));
    switch.ip(&format!("link set {port} master {bridge}"));
    Node::new(host, Subnet::Near, number)
}
