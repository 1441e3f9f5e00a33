//! `placewire srp`: raw images or block devices as SRP disks.

use std::collections::HashMap;
use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use placewire_srp::limits::MAX_DISKS;
use placewire_srp::scsi::BLOCK;
use placewire_srp::{Image, Medium, Monitor, Target, TargetPort};
use serde_json::{Value, json};

use crate::failure::{Failure, Result};
use crate::listening;
use crate::options::{self, EndpointOptions};
use crate::output::{note, print};

const PORT: u16 = 5555;

/// Without these, Linux cuts its commands down to as little as 48 KiB.
const LARGE_COMMANDS: &str = "max_sect=2048,sg_tablesize=512";

/// With this many characters of each path, all disks fit the line that `stat` reads.
const LONGEST_SHOWN_PATH: usize = 2048;

#[derive(clap::Args)]
pub struct Arguments {
    /// Take SRP initiators on this address [default port: 5555]
    #[arg(long, value_name = "ADDR")]
    listen: String,

    /// Refuse all writes, to every disk
    #[arg(long)]
    read_only: bool,

    /// The raw images or block devices to serve, as LUN 0, LUN 1 and so on
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,

    #[command(flatten)]
    endpoint: EndpointOptions,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    if arguments.endpoint.allow.is_empty() {
        return Err(Failure::usage("SRP has no passwords, so name the clients with --allow CIDR"));
    }
    let address = options::address(&arguments.listen, PORT)?;
    check_list(&arguments.files)?;
    let images = arguments.files.iter().map(|path| Image::open(path, arguments.read_only));
    let images = images.collect::<Result<Vec<_>, _>>()?;
    // The target's own thread never stops driving. A second would be woken for frames during naps.
    let endpoint = options::open(arguments.endpoint.builder().background(false))?;
    let listener = endpoint.listen(address)?;
    let (address, transport) = (listener.address(), listener.transport().clone());
    let ports = Vec::from_iter(images.iter().map(Medium::port));
    let (port, target) = (TargetPort::of_list(&ports), Target::new(&endpoint, listener, images)?);
    let paths = Vec::from_iter(arguments.files.iter().map(|path| shown_path(path)));
    let monitor = target.monitor();
    endpoint.show_in_stat("srp", move || describe(&monitor, &paths).to_string());
    for ip in listening::reachable(address.ip(), arguments.endpoint.interface.as_deref())? {
        let destination = SocketAddr::new(ip, address.port());
        print(format_args!("{port},dest={destination},{LARGE_COMMANDS}"))?;
    }
    if ports.len() > 1 {
        for (lun, (path, port)) in arguments.files.iter().zip(&ports).enumerate() {
            note(format_args!("LUN {lun} is {}, which by itself is {port}", path.display()));
        }
    }
    note("on the client, write the line to /sys/class/infiniband_srp/srp-DEVICE-1/add_target");
    let stop = listening::announce(address, &transport)?;
    Ok(target.run(|| stop.is_requested(), |line| note(line))?)
}

/// A client would take two names of one file for two disks, and cache each by itself.
fn check_list(files: &[PathBuf]) -> Result<()> {
    if files.len() > MAX_DISKS {
        let count = files.len();
        return Err(Failure::usage(format_args!(
            "a target serves up to {MAX_DISKS} disks, not {count}"
        )));
    }
    let mut seen = HashMap::new();
    for path in files {
        // Opening it tells what is wrong.
        let Ok(status) = fs::metadata(path) else { continue };
        let is_device = status.file_type().is_block_device();
        let identity =
            if is_device { (status.rdev(), None) } else { (status.dev(), Some(status.ino())) };
        if let Some(earlier) = seen.insert(identity, path) {
            return Err(Failure::usage(format_args!(
                "{earlier:?} and {path:?} are the same file: give each disk once"
            )));
        }
    }
    Ok(())
}

/// In full, since `stat` runs in another directory.
fn shown_path(path: &Path) -> String {
    let whole = std::path::absolute(path).unwrap_or_else(|_| path.into());
    whole.to_string_lossy().chars().take(LONGEST_SHOWN_PATH).collect()
}

fn describe(monitor: &Monitor, paths: &[String]) -> Value {
    let disks = monitor.disks().zip(paths).enumerate().map(|(lun, (disk, path))| {
        json!({
            "lun": lun,
            "path": path,
            "serial": format!("{:016x}", disk.unit.serial),
            "size": disk.unit.blocks * BLOCK,
            "read_only": disk.unit.read_only,
            "failed": disk.has_failed,
            "resizes": disk.resizes,
            "commands": disk.commands,
            "bytes_read": disk.bytes_read,
            "bytes_written": disk.bytes_written,
            "errors": disk.errors,
            "disk_errors": disk.disk_errors,
        })
    });
    json!({"disks": Value::from_iter(disks)})
}
