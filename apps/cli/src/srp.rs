//! `placewire srp`: a raw image or a block device as an SRP disk.

use std::net::SocketAddr;
use std::path::PathBuf;

use placewire_srp::{Image, Medium, Target};

use crate::failure::{Failure, Result};
use crate::listening;
use crate::options::{self, EndpointOptions};
use crate::output::{note, print};

const PORT: u16 = 5555;

/// Without these, Linux cuts its commands down to as little as 48 KiB.
const LARGE_COMMANDS: &str = "max_sect=2048,sg_tablesize=512";

#[derive(clap::Args)]
pub struct Arguments {
    /// Take SRP initiators on this address [default port: 5555]
    #[arg(long, value_name = "ADDR")]
    listen: String,

    /// Refuse all writes
    #[arg(long)]
    read_only: bool,

    /// The raw image or block device to serve
    file: PathBuf,

    #[command(flatten)]
    endpoint: EndpointOptions,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    if arguments.endpoint.allow.is_empty() {
        return Err(Failure::usage("SRP has no passwords, so name the clients with --allow CIDR"));
    }
    let address = options::address(&arguments.listen, PORT)?;
    let image = Image::open(&arguments.file, arguments.read_only)?;
    // The target's own thread never stops driving. A second would be woken for frames during naps.
    let endpoint = options::open(arguments.endpoint.builder().background(false))?;
    let listener = endpoint.listen(address)?;
    let (address, transport) = (listener.address(), listener.transport().clone());
    let port = image.port();
    let target = Target::new(&endpoint, listener, image)?;
    for ip in listening::reachable(address.ip(), arguments.endpoint.interface.as_deref())? {
        let destination = SocketAddr::new(ip, address.port());
        print(format_args!("{port},dest={destination},{LARGE_COMMANDS}"))?;
    }
    note("on the client, write the line to /sys/class/infiniband_srp/srp-DEVICE-1/add_target");
    let stop = listening::announce(address, &transport)?;
    Ok(target.run(|| stop.is_requested(), |line| note(line))?)
}
