//! Source NAT by the kernel, so that a server on this host sees another address than ours.
//!
//! Connection tracking brings the server's replies back with no route or rule of ours, and keeps a
//! connection that really comes from that address apart. The nftables table belongs to the netlink
//! socket, so the kernel removes it however the process ends.

use std::ffi::{CStr, CString};
use std::io;
use std::net::{IpAddr, SocketAddr};

use netlink_bindings::conntrack::{self, IterableTupleAttrs};
use netlink_bindings::nftables::{
    Chained, CmpOps, MetaKeys, Nfgenmsg, PayloadBase, PushExprListAttrs, Registers, TableFlags,
};
use netlink_bindings::traits::Pusher;
use netlink_socket2::NetlinkSocket;
use rustix::rand::{GetRandomFlags, getrandom};

const CHAIN: &CStr = c"postrouting";

/// No packet passes it. Linux tracks connections only while some rule refers to their state.
const TRACKING_CHAIN: &CStr = c"tracking";

/// The earliest that NAT may have, since the first chain to translate a connection decides.
const PRIORITY: i32 = libc::NF_IP_PRI_CONNTRACK + 1;

/// More than any of our transactions has.
const MESSAGES: u32 = 8;

const FIRST: u32 = Registers::Reg1 as u32;
const SECOND: u32 = Registers::Reg2 as u32;

/// One direction of a TCP connection.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tuple {
    pub(super) source: SocketAddr,
    pub(super) destination: SocketAddr,
}

/// A connection as the kernel tracks it.
pub(super) struct Tracked {
    /// The address of the socket that opened it.
    pub(super) opener: SocketAddr,
    /// What the other end sees in its place.
    pub(super) seen: SocketAddr,
}

pub(super) struct Nat {
    netlink: NetlinkSocket,
    table: CString,
}

impl Nat {
    pub(super) fn open() -> io::Result<Self> {
        // Gateways in different containers may share a network namespace, and a process id.
        let mut unique = [0; 4];
        getrandom(&mut unique, GetRandomFlags::empty())?;
        let table = CString::new(format!("placewire-nfs-{:08x}", u32::from_ne_bytes(unique)))?;
        let mut nat = Self { netlink: NetlinkSocket::new(), table };
        nat.commit(|batch, header, table| {
            (batch.request().set_create().op_newtable_do(header).encode())
                .push_name(table)
                .push_flags(TableFlags::Owner as u32);
            (batch.request().set_create().op_newchain_do(header).encode())
                .push_table(table)
                .push_name(CHAIN)
                .push_type(c"nat")
                .nested_hook()
                .push_num(libc::NF_INET_POST_ROUTING as u32)
                .push_priority(PRIORITY);
            (batch.request().set_create().op_newchain_do(header).encode())
                .push_table(table)
                .push_name(TRACKING_CHAIN);
            let mut request = batch.request().set_create().op_newrule_do(header);
            let rule = request.encode().push_table(table).push_chain(TRACKING_CHAIN);
            let load = rule.nested_expressions().nested_elem().nested_data_ct().push_dreg(FIRST);
            compare(load.push_key(libc::NFT_CT_DIRECTION as u32).end_nested().end_nested(), &[0]);
        })?;
        Ok(nat)
    }

    /// Makes the connection that `connect` opens with `tuple` come from `seen`. Only its SYN needs
    /// the rule, so there is none afterwards for another program's connection to match.
    pub(super) fn translate(
        &mut self,
        tuple: Tuple,
        seen: SocketAddr,
        connect: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        self.commit(|batch, header, table| {
            let mut request = batch.request().set_create().op_newrule_do(header);
            let rule = request.encode().push_table(table).push_chain(CHAIN).nested_expressions();
            source_nat(match_tuple(rule, tuple), seen);
        })?;
        let outcome = connect();
        self.commit(|batch, header, table| {
            batch.request().op_delrule_do(header).encode().push_table(table).push_chain(CHAIN);
        })?;
        outcome
    }

    /// The connection that has `tuple` as either of its directions.
    pub(super) fn tracked(&mut self, tuple: Tuple) -> io::Result<Option<Tracked>> {
        let header = conntrack::Nfgenmsg { nfgen_family: family(tuple.source), ..<_>::default() };
        let mut request = conntrack::Request::new().op_get_do(&header);
        let addresses = request.encode().nested_tuple_orig().nested_tuple_ip();
        let addresses = match tuple.source.ip() {
            IpAddr::V4(ip) => addresses.push_ip_v4_src(ip),
            IpAddr::V6(ip) => addresses.push_ip_v6_src(ip),
        };
        let addresses = match tuple.destination.ip() {
            IpAddr::V4(ip) => addresses.push_ip_v4_dst(ip),
            IpAddr::V6(ip) => addresses.push_ip_v6_dst(ip),
        };
        (addresses.end_nested().nested_tuple_proto())
            .push_proto_num(libc::IPPROTO_TCP as u8)
            .push_proto_src_port(tuple.source.port())
            .push_proto_dst_port(tuple.destination.port());
        let mut answers = self.netlink.request(&request)?;
        let entry = match answers.recv_one().map_err(io::Error::from) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            answer => answer?.1,
        };
        let direction = |attributes: Result<_, _>| {
            attributes.ok().and_then(parse_tuple).ok_or(io::ErrorKind::InvalidData)
        };
        Ok(Some(Tracked {
            opener: direction(entry.get_tuple_orig())?.source,
            seen: direction(entry.get_tuple_reply())?.destination,
        }))
    }

    fn commit(&mut self, fill: impl FnOnce(&mut Chained, &Nfgenmsg, &CStr)) -> io::Result<()> {
        let mut subsystem = Nfgenmsg::new();
        subsystem.set_res_id(libc::NFNL_SUBSYS_NFTABLES as u16);
        let header = Nfgenmsg { nfgen_family: libc::NFPROTO_INET as u8, ..Nfgenmsg::new() };
        let mut batch = Chained::new(self.netlink.reserve_seq(MESSAGES));
        batch.request().op_batch_begin_do(&subsystem);
        fill(&mut batch, &header, &self.table);
        batch.request().op_batch_end_do(&subsystem);
        Ok(self.netlink.request_chained(&batch.finalize())?.recv_all()?)
    }
}

fn match_tuple<P: Pusher>(mut rule: PushExprListAttrs<P>, tuple: Tuple) -> PushExprListAttrs<P> {
    let Tuple { source, destination } = tuple;
    let protocols =
        [(MetaKeys::Nfproto, family(source)), (MetaKeys::L4Proto, libc::IPPROTO_TCP as u8)];
    for (key, value) in protocols {
        let load = rule.nested_elem().nested_data_meta().push_dreg(FIRST).push_key(key as u32);
        rule = compare(load.end_nested().end_nested(), &[value]);
    }
    let addresses_at = if source.is_ipv4() { 12 } else { 8 };
    let ports = [source, destination].map(|end| end.port().to_be_bytes()).concat();
    for (base, offset, value) in [
        (PayloadBase::NetworkHeader, addresses_at, octets(source)),
        (PayloadBase::NetworkHeader, addresses_at + octets(source).len(), octets(destination)),
        (PayloadBase::TransportHeader, 0, ports),
    ] {
        let load = rule.nested_elem().nested_data_payload().push_dreg(FIRST).push_base(base as u32);
        let load = load.push_offset(offset as u32).push_len(value.len() as u32);
        rule = compare(load.end_nested().end_nested(), &value);
    }
    rule
}

fn compare<P: Pusher>(rule: PushExprListAttrs<P>, value: &[u8]) -> PushExprListAttrs<P> {
    let test = rule.nested_elem().nested_data_cmp().push_sreg(FIRST).push_op(CmpOps::Eq as u32);
    test.nested_data().push_value(value).end_nested().end_nested().end_nested()
}

fn source_nat<P: Pusher>(mut rule: PushExprListAttrs<P>, to: SocketAddr) {
    for (register, value) in [(FIRST, octets(to)), (SECOND, to.port().to_be_bytes().into())] {
        let load = rule.nested_elem().nested_data_immediate().push_dreg(register);
        rule = load.nested_data().push_value(&value).end_nested().end_nested().end_nested();
    }
    (rule.nested_elem().nested_data_nat())
        .push_type(libc::NFT_NAT_SNAT as u32)
        .push_family(family(to).into())
        .push_reg_addr_min(FIRST)
        .push_reg_proto_min(SECOND);
}

fn parse_tuple(attributes: IterableTupleAttrs<'_>) -> Option<Tuple> {
    let (ip, ports) = (attributes.get_tuple_ip().ok()?, attributes.get_tuple_proto().ok()?);
    let source = ip.get_ip_v4_src().map(IpAddr::V4).or(ip.get_ip_v6_src().map(IpAddr::V6));
    let destination = ip.get_ip_v4_dst().map(IpAddr::V4).or(ip.get_ip_v6_dst().map(IpAddr::V6));
    Some(Tuple {
        source: (source.ok()?, ports.get_proto_src_port().ok()?).into(),
        destination: (destination.ok()?, ports.get_proto_dst_port().ok()?).into(),
    })
}

fn family(address: SocketAddr) -> u8 {
    (if address.is_ipv4() { libc::NFPROTO_IPV4 } else { libc::NFPROTO_IPV6 }) as u8
}

fn octets(address: SocketAddr) -> Vec<u8> {
    match address.ip() {
        IpAddr::V4(ip) => ip.octets().into(),
        IpAddr::V6(ip) => ip.octets().into(),
    }
}
