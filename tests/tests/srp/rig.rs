//! A running target, and short ways to talk to it.

use std::fs::File;
use std::net::SocketAddr;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use lab::{Command, Link, Node, PATIENCE, Pair, Process, placewire};
use placewire::{Endpoint, Span, Transport};
use placewire_srp::TargetPort;
use placewire_srp::initiator::{self, Data, Initiator, Response, command, for_unit};
use placewire_srp::scsi::Sense;
use rand_chacha::ChaCha8Rng;
use rand_chacha::rand_core::{RngCore, SeedableRng};
use tempfile::TempDir;

pub const MIB: u64 = 1 << 20;
pub const TEST_UNIT_READY: [u8; 6] = [0; 6];
pub const SYNCHRONIZE_CACHE: [u8; 10] = [0x35, 0, 0, 0, 0, 0, 0, 0, 0, 0];

pub const CAPACITY_CHANGED: Sense = Sense(6, 0x2a, 9);
pub const OUT_OF_RANGE: Sense = Sense(5, 0x21, 0);

/// What every test's target is told, up to its image.
pub const SERVE: &str =
    "srp --transport xdp --listen [::] --allow 192.0.2.0/24 --allow 2001:db8::/64";

/// A sparse image that is removed at the end.
pub struct Scratch {
    pub path: PathBuf,
    pub directory: TempDir,
}

impl Scratch {
    pub fn new(size: u64) -> Self {
        let directory = TempDir::with_prefix("srp-").unwrap();
        let path = directory.path().join("disk.img");
        File::create(&path).unwrap().set_len(size).unwrap();
        Self { path, directory }
    }

    pub fn resize(&self, size: u64) {
        File::options().write(true).open(&self.path).unwrap().set_len(size).unwrap();
    }

    pub fn size(&self) -> u64 {
        self.path.metadata().unwrap().len()
    }

    pub fn bytes(&self, offset: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        File::open(&self.path).unwrap().read_exact_at(&mut bytes, offset).unwrap();
        bytes
    }
}

pub fn serve(node: &Node, image: &Path) -> Command {
    node.command(placewire()).words(SERVE).arg(image)
}

/// Serves `disk.img`, of 64 MiB, from a file system of 4 MiB that only this process sees.
pub fn serve_on_a_small_file_system(node: &Node, directory: &Path) -> Command {
    let script =
        r#"mount -t tmpfs -o size=4M small "$0"; cd "$0"; truncate -s 64M disk.img; exec "$@""#;
    let shell = node.command("unshare").args(["--mount", "sh", "-ec", script]).arg(directory);
    shell.arg(placewire()).words(SERVE).arg("disk.img")
}

pub fn start(target: Command) -> Process {
    let process = target.spawn();
    process.wait_for_line("listening on");
    process
}

/// Two hosts: `a` for initiators and `b` for the target.
pub struct Rig {
    pub net: Pair,
    pub endpoint: Endpoint,
    pub address: SocketAddr,
    pub image: Scratch,
    /// What the latest target printed.
    port: Mutex<Option<TargetPort>>,
}

impl Rig {
    pub fn new(size: u64) -> Self {
        let net = Pair::new(Link::default());
        let endpoint = net.a.run(endpoint);
        let (address, image) = ((net.b.v4, 5555).into(), Scratch::new(size));
        Self { address, net, endpoint, image, port: Mutex::default() }
    }

    pub fn start(&self) -> Process {
        self.start_with(serve(&self.net.b, &self.image.path))
    }

    pub fn start_with(&self, target: Command) -> Process {
        let target = start(target);
        *self.port.lock().unwrap() = Some(target.wait_for_line("id_ext=").parse().unwrap());
        target
    }

    pub fn port(&self) -> TargetPort {
        self.port.lock().unwrap().expect("a target")
    }

    /// A login request to the latest target.
    pub fn login(&self, port: u64, joins: bool) -> [u8; 56] {
        initiator::login(self.port(), port, joins)
    }

    pub fn try_login(&self, request: &[u8]) -> placewire::Result<Client> {
        self.net.a.run(|| Client::connect(&self.endpoint, self.address, request))
    }

    /// The first channel of the initiator `port`.
    pub fn log_in(&self, port: u64) -> Client {
        self.try_login(&self.login(port, false)).unwrap()
    }
}

pub fn endpoint() -> Endpoint {
    Endpoint::builder().transport(Transport::Kernel).timeout(PATIENCE).open().unwrap()
}

pub struct Client(pub Initiator);

impl std::ops::Deref for Client {
    type Target = Initiator;

    fn deref(&self) -> &Initiator {
        &self.0
    }
}

impl Client {
    pub fn connect(endpoint: &Endpoint, to: SocketAddr, login: &[u8]) -> placewire::Result<Self> {
        Initiator::connect(endpoint, to, login, 16 << 20, PATIENCE).map(Self)
    }

    pub fn span(&self, start: u64, len: u64) -> Span {
        self.memory.span().slice(start, len)
    }

    pub fn bytes(&self, span: Span) -> Vec<u8> {
        let mut bytes = vec![0; span.len as usize];
        self.memory.read_at(span.offset as usize, &mut bytes);
        bytes
    }

    /// Puts `bytes` into the memory at `start`.
    pub fn stage(&self, start: u64, bytes: &[u8]) -> Span {
        self.memory.write_at(start as usize, bytes);
        self.span(start, bytes.len() as u64)
    }

    /// Runs a command with `bytes` as its data-out.
    pub fn give(&self, cdb: &[u8], bytes: &[u8]) -> Result<(), Sense> {
        outcome(&self.call(command(1, cdb, Data::Out(self.stage(0, bytes)))).unwrap())
    }

    /// Runs a command with room for `len` bytes, and returns its data-in.
    pub fn take(&self, cdb: &[u8], len: u64) -> Result<Vec<u8>, Sense> {
        self.take_from(0, cdb, len)
    }

    /// The same, of the logical unit `lun`.
    pub fn take_from(&self, lun: u8, cdb: &[u8], len: u64) -> Result<Vec<u8>, Sense> {
        let span = self.stage(0, &vec![0xee; len as usize]);
        let response = self.call(for_unit(lun, command(1, cdb, Data::In(span)))).unwrap();
        outcome(&response)?;
        Ok(self.bytes(span.slice(0, len - response.residue.max(0) as u64)))
    }

    pub fn run(&self, cdb: &[u8]) -> Result<(), Sense> {
        outcome(&self.call(command(1, cdb, Data::None)).unwrap())
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), Sense> {
        self.give(&initiator::write(offset, bytes.len() as u64, false), bytes)
    }

    pub fn write_to(&self, lun: u8, offset: u64, bytes: &[u8]) -> Result<(), Sense> {
        let (cdb, data) =
            (initiator::write(offset, bytes.len() as u64, false), self.stage(0, bytes));
        outcome(&self.call(for_unit(lun, command(1, &cdb, Data::Out(data)))).unwrap())
    }

    /// In bytes, by READ CAPACITY(10).
    pub fn capacity(&self, lun: u8) -> Result<u64, Sense> {
        let last = self.take_from(lun, &[0x25], 8)?[..4].try_into().unwrap();
        Ok((u64::from(u32::from_be_bytes(last)) + 1) * 512)
    }

    pub fn read(&self, offset: u64, len: u64) -> Result<Vec<u8>, Sense> {
        self.take(&initiator::read(offset, len), len)
    }

    /// Waits for SRP_T_LOGOUT and the close, and returns the reason.
    #[track_caller]
    pub fn logout_reason(&self) -> u8 {
        let unit = self.receive().unwrap();
        assert_eq!((unit[0], unit.len()), (0x80, 16), "{unit:02x?}");
        assert_ne!(self.receive().unwrap_err().kind(), std::io::ErrorKind::TimedOut);
        unit[7]
    }
}

#[track_caller]
pub fn outcome(response: &Response) -> Result<(), Sense> {
    assert_eq!(response.status, if response.sense.is_some() { 2 } else { 0 }, "{response:?}");
    response.sense.map_or(Ok(()), Err)
}

/// A command with an indirect descriptor, in which the first `cached` of `spans` travel.
pub fn indirect(client: &Client, cdb: &[u8], is_out: bool, spans: &[Span], cached: u8) -> Vec<u8> {
    let table: Vec<u8> = spans.iter().copied().flat_map(initiator::descriptor).collect();
    let total: u64 = spans.iter().map(|span| span.len).sum();
    let mut unit = command(1, cdb, Data::None);
    (unit[5], unit[6], unit[7]) = if is_out { (0x20, cached, 0) } else { (0x02, 0, cached) };
    unit.extend(initiator::descriptor(client.stage(15 * MIB, &table)));
    unit.extend((total as u32).to_be_bytes());
    unit.extend(&table[..usize::from(cached) * 16]);
    unit
}

pub fn noise(seed: u64, len: u64) -> Vec<u8> {
    let mut bytes = vec![0; len as usize];
    ChaCha8Rng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}
