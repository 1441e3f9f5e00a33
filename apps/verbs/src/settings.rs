//! The settings, from the environment variables that `placewire run` sets.

use std::env;
use std::sync::LazyLock;

use placewire::{Endpoint, ErrorKind};
use placewire_options::{DeviceOptions, EndpointOptions, Kind, units};

use crate::abi::call::{Failure, Result};
use crate::log::log_once;
use crate::timing::RECEIVE_WAIT;

pub fn options() -> Result<EndpointOptions> {
    EndpointOptions::from_environment().map_err(|cause| Failure::noted(libc::EINVAL, cause))
}

pub fn device() -> Result<&'static DeviceOptions> {
    static DEVICE: LazyLock<std::result::Result<DeviceOptions, String>> =
        LazyLock::new(DeviceOptions::from_environment);
    DEVICE.as_ref().map_err(|cause| Failure::noted(libc::EINVAL, cause))
}

pub fn is_roce() -> bool {
    device().is_ok_and(|device| device.kind == Kind::Roce)
}

pub fn is_checking() -> bool {
    device().is_ok_and(|device| device.check)
}

/// Whether each posting and each completion has to be looked at.
pub fn is_watching() -> bool {
    device().is_ok_and(|device| device.check || !device.fault.is_empty())
}

/// The length of a pcap file that has no frames.
const EMPTY_CAPTURE: u64 = 24;

/// Of the processes under one `run`, the first records to the file, and each other beside it.
pub fn open() -> Result<Endpoint> {
    let options = device().and_then(|_| options())?;
    let builder = options.builder().receive_wait(RECEIVE_WAIT);
    let builder = builder.on_warning(|text| log_once(format!("warning: {text}")));
    let Some(path) = options.pcap else { return Ok(builder.open()?) };
    if !path.metadata().is_ok_and(|file| file.len() > EMPTY_CAPTURE) {
        match builder.clone().open() {
            Err(error) if error.kind() == ErrorKind::InUse => {}
            opened => return Ok(opened?),
        }
    }
    let own = path.with_added_extension(std::process::id().to_string());
    let endpoint = builder.pcap(&own).open()?;
    log_once(format!("{} is taken, so this process records to {}", path.display(), own.display()));
    Ok(endpoint)
}

/// Any value but those that mean "off" asks for it, since nobody is left to tell of a wrong one.
pub fn wants_report() -> bool {
    env::var("PLACEWIRE_REPORT").is_ok_and(|text| units::switch(&text) != Ok(false))
}
