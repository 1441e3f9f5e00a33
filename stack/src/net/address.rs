//! Addresses and subnets as people type them.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6, ToSocketAddrs};
use std::str::FromStr;

use crate::{Error, ErrorKind, Result};

/// Reads an address as people type it. It blocks to look a host name up, and gives the first
/// address of [`resolve_all`]. To connect, try all of those.
///
/// It takes `192.0.2.1`, `2001:db8::1`, `fe80::1%eth0` or a name, each with or without a port:
/// `192.0.2.1:7174`, `[2001:db8::1]:7174`. A bare `:7174` stands for all addresses.
///
/// # Errors
///
/// [`ErrorKind::InvalidInput`] says what is wrong with the text, and [`ErrorKind::Unreachable`]
/// that the name has no address.
pub fn resolve(text: &str, default_port: u16) -> Result<SocketAddr> {
    resolve_all(text, default_port).map(|all| all[0])
}

/// Like [`resolve`], but gives every address of a name: at least one, and those of IPv4 first.
///
/// # Errors
///
/// The same.
pub fn resolve_all(text: &str, default_port: u16) -> Result<Vec<SocketAddr>> {
    match parse_address(text, Some(default_port))? {
        Host::Address(address) => Ok(vec![address]),
        Host::Name(name, port) => look_up(&name, port),
    }
}

/// Makes `attempt` on each of `addresses` until one works, or a listener's program answers with a
/// rejection. A [`QueuePair`](crate::QueuePair) connects only once, so each attempt needs a new one.
///
/// # Errors
///
/// That rejection, or else one that tells of each failure. [`ErrorKind::InvalidInput`] if there is no
/// address.
pub fn try_addresses<T>(
    addresses: &[SocketAddr],
    mut attempt: impl FnMut(SocketAddr) -> Result<T>,
) -> Result<T> {
    let mut failures = Vec::new();
    for &address in addresses {
        match attempt(address) {
            Err(error) if error.kind() != ErrorKind::Rejected => failures.push(error),
            outcome => return outcome,
        }
    }
    Err(Error::of_all(failures))
}

pub(crate) enum Host {
    Address(SocketAddr),
    /// With its port.
    Name(String, u16),
}

pub(crate) fn parse_address(text: &str, default_port: Option<u16>) -> Result<Host> {
    let wrong = |why: &str| Error::invalid(format!("{text:?} is not an address: {why}"));
    let (host, port) = split_port(text.trim()).map_err(wrong)?;
    let port = match port.map(str::trim) {
        None => {
            default_port.ok_or_else(|| wrong("it needs a port, as in host:7174 or [::1]:7174"))?
        }
        Some(port) => port.parse().map_err(|_| wrong("the port must be a number up to 65535"))?,
    };
    let (host, scope) = host.split_once('%').map_or((host, None), |(h, s)| (h, Some(s.trim())));
    let host = host.trim();
    match (host.parse::<IpAddr>().map(|ip| ip.to_canonical()), scope) {
        (Ok(IpAddr::V6(ip)), Some(scope)) => {
            let index =
                scope.parse().or_else(|_| crate::net::interface_named(scope).map(|i| i.index))?;
            Ok(Host::Address(SocketAddrV6::new(ip, port, 0, index).into()))
        }
        (_, Some(_)) => Err(wrong("only an IPv6 address takes %INTERFACE")),
        (Ok(ip), None) => Ok(Host::Address((ip, port).into())),
        _ if host.is_empty() => Ok(Host::Address((Ipv6Addr::UNSPECIFIED, port).into())),
        _ if host.contains('/') => Err(wrong("leave out the / and what follows it")),
        _ if host.contains(':') => Err(wrong("write IPv6 as 2001:db8::1, or [2001:db8::1]:PORT")),
        // The resolver would read `192.0.2` as 192.0.0.2, and `010` as 8.
        _ if host.chars().all(|c| c.is_ascii_digit() || c == '.') => {
            Err(wrong("IPv4 has four numbers from 0 to 255, without leading zeros"))
        }
        _ if !host.chars().all(|c| c.is_alphanumeric() || "-._".contains(c)) => {
            Err(wrong("a host name has only letters, digits, dots and hyphens"))
        }
        _ => Ok(Host::Name(host.into(), port)),
    }
}

fn split_port(text: &str) -> Result<(&str, Option<&str>), &'static str> {
    if text.is_empty() {
        return Err("it is empty");
    }
    if text.contains("://") {
        return Err("leave out the :// and what is before it");
    }
    if let Some(bracketed) = text.strip_prefix('[') {
        let (host, rest) = bracketed.split_once(']').ok_or("the ] is missing")?;
        return match rest.trim_start().strip_prefix(':') {
            _ if host.trim().is_empty() => Err("the brackets are empty"),
            None if !rest.is_empty() => Err("only :PORT may follow the ]"),
            port => Ok((host, port)),
        };
    }
    Ok(match text.split_once(':') {
        Some((host, port)) if !port.contains(':') => (host, Some(port)),
        _ => (text, None),
    })
}

/// IPv4 comes first, so that a listener and its client agree on a name that has both.
pub(crate) fn look_up(name: &str, port: u16) -> Result<Vec<SocketAddr>> {
    let mut found = Vec::new();
    for address in (name, port).to_socket_addrs().into_iter().flatten() {
        if !found.contains(&address) {
            found.push(address);
        }
    }
    found.sort_by_key(SocketAddr::is_ipv6);
    if found.is_empty() {
        let text = format!("cannot find an address for the host name {name:?}; check its spelling");
        return Err(Error::new(ErrorKind::Unreachable, text));
    }
    Ok(found)
}

/// The same address, with an IPv4-mapped one as IPv4.
pub(crate) fn canonical(address: SocketAddr) -> SocketAddr {
    match address.ip().to_canonical() {
        ip @ IpAddr::V4(_) => (ip, address.port()).into(),
        IpAddr::V6(_) => address,
    }
}

/// How many leading bits two addresses share. `None` if their families differ.
pub(super) fn common_bits(a: IpAddr, b: IpAddr) -> Option<u32> {
    match (a, b) {
        (IpAddr::V4(a), IpAddr::V4(b)) => Some((a.to_bits() ^ b.to_bits()).leading_zeros()),
        (IpAddr::V6(a), IpAddr::V6(b)) => Some((a.to_bits() ^ b.to_bits()).leading_zeros()),
        _ => None,
    }
}

/// A range of addresses, parsed from `192.0.2.0/24`, `2001:db8::/32` or a single address.
///
/// Parsing anything else fails with [`ErrorKind::InvalidInput`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Subnet {
    address: IpAddr,
    prefix: u8,
}

impl Subnet {
    /// The address as it was written, host part included.
    pub fn address(&self) -> IpAddr {
        self.address
    }

    /// The number of leading bits that count.
    pub fn prefix(&self) -> u8 {
        self.prefix
    }

    /// Whether `address` lies in the range. An IPv4-mapped address counts as IPv4.
    pub fn contains(&self, address: IpAddr) -> bool {
        common_bits(self.address, address.to_canonical()) >= Some(self.prefix.into())
    }
}

impl FromStr for Subnet {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let wrong = |why: &str| Error::invalid(format!("{text:?} is not a subnet: {why}"));
        if text.trim().is_empty() {
            return Err(wrong("it is empty, perhaps from a comma too many"));
        }
        if text.split_whitespace().filter(|word| word.contains(['.', ':'])).count() > 1 {
            return Err(wrong("write one as 192.0.2.0/24, and separate several with commas"));
        }
        let (address, prefix) =
            text.split_once('/').map_or((text, None), |(a, p)| (a, Some(p.trim())));
        let address =
            address.trim().trim_start_matches('[').trim_end_matches(']').trim().parse::<IpAddr>();
        let address = address.map_err(|_| wrong("write it as 192.0.2.0/24 or 2001:db8::/32"))?;
        let bits = if address.is_ipv4() { 32 } else { 128 };
        let prefix = prefix
            .map_or(Some(bits), |prefix| prefix.parse().ok().filter(|&prefix| prefix <= bits));
        let prefix =
            prefix.ok_or_else(|| wrong(&format!("the prefix must be a number up to {bits}")))?;
        match address.to_canonical() {
            same if same == address => Ok(Self { address, prefix }),
            mapped if prefix >= 96 => Ok(Self { address: mapped, prefix: prefix - 96 }),
            // As IPv6 it would hold none of the IPv4 peers that were meant, and others instead.
            _ => Err(wrong("write it as IPv4, or add 96 to its prefix")),
        }
    }
}

impl fmt::Display for Subnet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.address, self.prefix)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_read_as_people_type_them() {
        for (typed, meant) in [
            ("192.0.2.1", "192.0.2.1:7"),
            (" 192.0.2.1 : 80 ", "192.0.2.1:80"),
            ("2001:DB8::1", "[2001:db8::1]:7"),
            ("[2001:db8::1]", "[2001:db8::1]:7"),
            ("[2001:db8::1]:80", "[2001:db8::1]:80"),
            ("::ffff:192.0.2.1", "192.0.2.1:7"),
            ("fe80::1%lo", "[fe80::1%1]:7"),
            ("[fe80::1%3]:80", "[fe80::1%3]:80"),
            ("[ FE80::1 % 3 ]", "[fe80::1%3]:7"),
            ("[::FFFF:192.0.2.1]:80", "192.0.2.1:80"),
            (":80", "[::]:80"),
            ("[::]", "[::]:7"),
            ("LocalHost:80", "127.0.0.1:80"),
        ] {
            assert_eq!(resolve(typed, 7).unwrap().to_string(), meant, "{typed}");
        }
    }

    #[test]
    fn a_mistyped_address_names_its_fault() {
        for (typed, fault) in [
            ("", "empty"),
            ("192.0.2", "four numbers"),
            ("192.0.2.256", "four numbers"),
            ("192.0.2.010", "leading zeros"),
            ("192,0,2,1", "host name has only"),
            ("192.0.2.1:70000", "port"),
            ("192.0.2.1:", "port"),
            ("192.0.2.1/24", "leave out"),
            ("[2001:db8::1", "] is missing"),
            ("[2001:db8::1]80", ":PORT"),
            ("2001:db8:::1", "write IPv6"),
            ("192.0.2.1%lo", "only an IPv6"),
            ("::ffff:192.0.2.1%lo", "only an IPv6"),
            ("rdma://192.0.2.1", "leave out the ://"),
            ("fe80::1%nosuch0", "no interface"),
        ] {
            let error = resolve(typed, 7).unwrap_err().to_string();
            assert!(error.contains(fault), "{typed}: {error}");
        }
    }

    #[test]
    fn a_subnet_holds_just_its_addresses() {
        for (subnet, address, inside) in [
            ("192.0.2.0/25", "192.0.2.127", true),
            ("192.0.2.0/25", "192.0.2.128", false),
            ("192.0.2.7 / 24", "::ffff:192.0.2.9", true),
            ("::ffff:192.0.2.0/120", "192.0.2.9", true),
            ("192.0.2.1", "192.0.2.0", false),
            ("0.0.0.0/0", "198.51.100.1", true),
            ("0.0.0.0/0", "2001:db8::1", false),
            ("[2001:db8::]/32", "2001:db8:ffff::1", true),
            ("2001:db8::/32", "2001:db9::1", false),
        ] {
            let held = subnet.parse::<Subnet>().unwrap().contains(address.parse().unwrap());
            assert_eq!(held, inside, "{address} in {subnet}");
        }
        for wrong in ["192.0.2.0/33", "192.0.2.0/", "192.0.2/24", "2001:db8::/129"] {
            assert!(wrong.parse::<Subnet>().is_err(), "{wrong}");
        }
    }
}
