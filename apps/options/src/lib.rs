//! The options of an endpoint. Each is a flag of the `placewire` program and an environment
//! variable, which is how `placewire run` passes it to the C library.
//!
//! This crate is an internal part of placewire, and its API may change in any release.

pub mod faults;
pub mod units;

use std::env;
use std::error::Error;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::error::ContextKind;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, FromArgMatches};
use placewire::{Dpdk, Endpoint, EndpointBuilder, Subnet, Transport};

use self::faults::Fault;

/// The options of every command that opens an endpoint.
#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Endpoint options")]
pub struct EndpointOptions {
    /// auto (a kernel socket, which packet or shm takes over where that is safe), packet, xdp, dpdk, shm, kernel, mptcp or sctp
    #[arg(long, env = "PLACEWIRE_TRANSPORT", value_name = "NAME", default_value = "auto")]
    pub transport: Transport,

    /// The only interface to use, for listeners too [default: the one that the address routes through]
    #[arg(long, env = "PLACEWIRE_INTERFACE", value_name = "NAME")]
    #[arg(value_parser = units::trimmed)]
    pub interface: Option<String>,

    /// Listeners refuse all other peers; repeat it, or separate with commas
    #[arg(long, env = "PLACEWIRE_ALLOW", value_name = "CIDR", value_delimiter = ',')]
    pub allow: Vec<Subnet>,

    /// Do not ask for the MPA CRC; it is off only if neither end asks
    #[arg(long, env = "PLACEWIRE_NO_CRC", value_parser = units::switch)]
    pub no_crc: bool,

    /// Ask the peer for MPA markers
    #[arg(long, env = "PLACEWIRE_MARKERS", value_parser = units::switch)]
    pub markers: bool,

    /// The MPA revision to connect with; 2 falls back to 1
    #[arg(long, env = "PLACEWIRE_MPA_REVISION", value_name = "1|2", default_value = "2")]
    #[arg(value_parser = |text: &str| units::count(text, 1..=2).map(|revision| revision as u8))]
    pub mpa_revision: u8,

    /// Seconds allowed for connecting, and for a peer that has stopped answering
    #[arg(long, env = "PLACEWIRE_TIMEOUT", value_name = "S", default_value = "10")]
    #[arg(value_parser = units::seconds, allow_negative_numbers = true)]
    pub timeout: Duration,

    /// A verbs program has no timeout of its own to set, so it waits as on a socket unless told.
    #[arg(skip)]
    waits_for_stopped_peers: bool,

    /// Record the traffic to this file, for Wireshark
    #[arg(long, env = "PLACEWIRE_PCAP", value_name = "FILE")]
    #[arg(value_parser = OsStringValueParser::new().try_map(units::file_name))]
    pub pcap: Option<PathBuf>,

    /// Ask AF_XDP for preferred busy polling, which is meant for real adapters
    #[arg(long, env = "PLACEWIRE_BUSY_POLL", value_parser = units::switch)]
    pub busy_poll: bool,

    /// Limit SCTP to this host's addresses in these subnets; repeat it, or separate with commas
    #[arg(long, env = "PLACEWIRE_SCTP_ADDRESS", value_name = "CIDR", value_delimiter = ',')]
    pub sctp_address: Vec<Subnet>,

    /// Use the DPDK port that these arguments name
    #[arg(long, env = "PLACEWIRE_DPDK", value_name = "EAL ARGS", allow_hyphen_values = true)]
    #[arg(value_parser = units::trimmed)]
    pub dpdk: Option<String>,

    /// The address to give the DPDK port
    #[arg(long, env = "PLACEWIRE_ADDRESS", value_name = "CIDR", requires = "dpdk")]
    pub address: Option<Subnet>,

    /// The gateway to give the DPDK port
    #[arg(long, env = "PLACEWIRE_GATEWAY", value_name = "IP", requires = "dpdk")]
    #[arg(value_parser = units::ip_address)]
    pub gateway: Option<IpAddr>,

    /// The MTU to give the DPDK port
    #[arg(long, env = "PLACEWIRE_MTU", value_name = "BYTES", requires = "dpdk")]
    #[arg(value_parser = |text: &str| units::bytes(text, 68..=65_535))]
    pub mtu: Option<usize>,
}

impl EndpointOptions {
    /// Reads the environment alone, for the C library.
    ///
    /// # Errors
    ///
    /// A sentence that names the variable that is wrong or missing.
    pub fn from_environment() -> Result<Self, String> {
        let (options, matches): (Self, _) = from_environment()?;
        Ok(Self { waits_for_stopped_peers: !is_given(&matches, "timeout"), ..options })
    }

    /// An endpoint's settings with these options.
    pub fn builder(&self) -> EndpointBuilder {
        let mut builder = Endpoint::builder()
            .transport(self.transport)
            .crc(!self.no_crc)
            .markers(self.markers)
            .mpa_revision(self.mpa_revision)
            .timeout(self.timeout)
            .wait_for_stopped_peers(self.waits_for_stopped_peers)
            .busy_poll(self.busy_poll);
        builder = self.interface.iter().fold(builder, EndpointBuilder::interface);
        builder = self.pcap.iter().fold(builder, EndpointBuilder::pcap);
        builder = self.allow.iter().copied().fold(builder, EndpointBuilder::allow);
        builder = self.sctp_address.iter().copied().fold(builder, EndpointBuilder::sctp_address);
        self.dpdk().into_iter().fold(builder, EndpointBuilder::dpdk)
    }

    fn dpdk(&self) -> Option<Dpdk> {
        let mut dpdk = Dpdk::new(self.dpdk.as_ref()?);
        dpdk = self.address.into_iter().fold(dpdk, Dpdk::address);
        dpdk = self.gateway.into_iter().fold(dpdk, Dpdk::gateway);
        Some(self.mtu.into_iter().fold(dpdk, Dpdk::mtu))
    }
}

/// What the device claims to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// What it is.
    Iwarp,
    /// For programs that refuse iWARP. The wire stays the same.
    Roce,
}

fn kind(text: &str) -> Result<Kind, &'static str> {
    match text.trim().to_lowercase().replace([' ', '-', '_'], "").as_str() {
        "iwarp" => Ok(Kind::Iwarp),
        "roce" | "rocev2" | "roce2" | "rxe" => Ok(Kind::Roce),
        _ => Err("it can be iwarp or roce"),
    }
}

/// The options of `placewire run` that concern the device which its program sees.
#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Device options")]
pub struct DeviceOptions {
    /// Show the device as iwarp, or as roce to programs that refuse iWARP
    #[arg(
        long = "as",
        id = "as",
        env = "PLACEWIRE_AS",
        value_name = "KIND",
        default_value = "iwarp"
    )]
    #[arg(value_parser = kind)]
    pub kind: Kind,

    /// Report misuse that works here by luck and fails on an adapter, and then exit with 3
    #[arg(long, env = "PLACEWIRE_CHECK", value_parser = units::switch)]
    pub check: bool,

    /// disconnect, send-error=STATUS, receive-error=STATUS, late=TIME, port-down, port-down=TIME or register,
    /// with @N for the Nth time or @P% by chance; repeat it, or separate with commas
    #[arg(long, env = "PLACEWIRE_FAULT", value_name = "FAULT", value_delimiter = ',')]
    pub fault: Vec<Fault>,

    /// Decides which faults come by chance; the same seed gives the same ones
    #[arg(long, env = "PLACEWIRE_SEED", value_name = "N", default_value = "0")]
    #[arg(value_parser = |text: &str| units::count(text, 0..=usize::MAX).map(|seed| seed as u64))]
    pub seed: u64,
}

impl DeviceOptions {
    /// Reads the environment alone, for the C library.
    ///
    /// # Errors
    ///
    /// A sentence that names the variable that is wrong.
    pub fn from_environment() -> Result<Self, String> {
        from_environment().map(|(options, _)| options)
    }
}

fn from_environment<T: Args + FromArgMatches>() -> Result<(T, ArgMatches), String> {
    let command = ignore_blank_variables(T::augment_args(Command::new("placewire")));
    let matches = command.try_get_matches_from(["placewire"]);
    matches.and_then(|matches| Ok((T::from_arg_matches(&matches)?, matches))).map_err(|error| {
        blame_variable(&error).unwrap_or_else(|| match variable_of(&error) {
            Some(name) => format!("{name} has to be set too"),
            None => format!("a PLACEWIRE_ variable is wrong: {}", error.kind()),
        })
    })
}

/// Whether the user has set an option, by its flag or its variable.
pub fn is_given(matches: &ArgMatches, id: &str) -> bool {
    matches.value_source(id).is_some_and(|source| source != ValueSource::DefaultValue)
}

/// Makes a variable that holds nothing but spaces count as unset.
pub fn ignore_blank_variables(command: Command) -> Command {
    command.mut_args(|arg| match arg.get_env().and_then(env::var_os) {
        Some(value) if value.to_string_lossy().trim().is_empty() => arg.env(None),
        _ => arg,
    })
}

/// Names the variable that a wrong value came from. clap would name its flag, which nobody typed.
pub fn blame_variable(error: &clap::Error) -> Option<String> {
    let (name, value) = (variable_of(error)?, error.get(ContextKind::InvalidValue)?.to_string());
    let (held, cause) = (env::var(&name).ok()?, error.source()?);
    let is_its = held == value || held.split(',').any(|item| item == value);
    (is_its && !held.trim().is_empty()).then(|| format!("{name} is wrong: {cause}"))
}

fn variable_of(error: &clap::Error) -> Option<String> {
    let flag = error.get(ContextKind::InvalidArg)?.to_string();
    let name = flag.split(' ').next()?.trim_start_matches('-');
    Some(format!("PLACEWIRE_{}", name.replace('-', "_").to_uppercase()))
}
