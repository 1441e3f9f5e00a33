//! The endpoint's settings, from the environment variables that `placewire run` sets.

use std::env::{self, VarError};
use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use placewire::{Dpdk, Endpoint, EndpointBuilder};

use crate::call::{Failure, Result};

fn unreadable(name: &str, cause: impl Display) -> Failure {
    Failure::noted(libc::EINVAL, format!("PLACEWIRE_{name} is wrong: {cause}"))
}

/// The value of `PLACEWIRE_<name>`, unless it is unset or empty.
pub fn read<T: FromStr<Err: Display>>(name: &str) -> Result<Option<T>> {
    match env::var(format!("PLACEWIRE_{name}")) {
        Err(VarError::NotPresent) => Ok(None),
        Err(error) => Err(unreadable(name, error)),
        Ok(text) if text.trim().is_empty() => Ok(None),
        Ok(text) => text.trim().parse().map(Some).map_err(|error| unreadable(name, error)),
    }
}

pub fn is_on(name: &str) -> Result<bool> {
    match read::<String>(name)?.map(|text| text.to_lowercase()).as_deref() {
        Some("1" | "true" | "yes" | "on") => Ok(true),
        None | Some("0" | "false" | "no" | "off") => Ok(false),
        Some(_) => Err(unreadable(name, "set it to 1 or 0")),
    }
}

/// Passes the value to `set`, if there is one.
fn apply<B, T: FromStr<Err: Display>>(to: B, name: &str, set: fn(B, T) -> B) -> Result<B> {
    Ok(read(name)?.into_iter().fold(to, set))
}

pub fn builder() -> Result<EndpointBuilder> {
    let mut builder = Endpoint::builder()
        .crc(!is_on("NO_CRC")?)
        .markers(is_on("MARKERS")?)
        .busy_poll(is_on("BUSY_POLL")?);
    builder = apply(builder, "TRANSPORT", EndpointBuilder::transport)?;
    builder = apply::<_, String>(builder, "INTERFACE", EndpointBuilder::interface)?;
    builder = apply(builder, "MPA_REVISION", EndpointBuilder::mpa_revision)?;
    if let Some(seconds) = read("TIMEOUT")? {
        let timeout = Duration::try_from_secs_f64(seconds);
        builder = builder.timeout(timeout.map_err(|error| unreadable("TIMEOUT", error))?);
    }
    for subnet in read::<String>("ALLOW")?.iter().flat_map(|list| list.split(',')) {
        builder = builder.allow(subnet.parse().map_err(|error| unreadable("ALLOW", error))?);
    }
    if let Some(arguments) = read::<String>("DPDK")? {
        let mut dpdk = apply(Dpdk::new(arguments), "ADDRESS", Dpdk::address)?;
        dpdk = apply(dpdk, "GATEWAY", Dpdk::gateway)?;
        builder = builder.dpdk(apply(dpdk, "MTU", Dpdk::mtu)?);
    }
    Ok(builder)
}
