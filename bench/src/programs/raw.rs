//! The links with no protocol on top: the C programs beside `ceiling.h`.

use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use lab::{Command, Host, INTERFACE, Link, Pair};
use rustix::fs::{MemfdFlags, memfd_create};

use super::memif::Memif;
use super::{json, number_at};
use crate::Result;
use crate::plan::Measurement;
use crate::rig::Rig;
use crate::sample::Sample;

const PACKET_METHOD: &str = "**The raw packet socket** is `bench/packet-ceiling.c`. In bulk it sends \
    frames of 45 segments, 64 KiB in all, which veth passes on whole. The sender takes the CRC32c of \
    each, with ISA-L. A packet socket that receives takes it too, and copies the payload once more. \
    AF_XDP receives in generic mode, and only copies. Nothing is acknowledged, and the receiving \
    kernel's IP drops each frame unread. Its latency is half a round trip of a 150-byte frame, the \
    frame of a 64 B Write.";
const XDP_METHOD: &str = "**Raw AF_XDP** is `bench/xsk-ceiling.c`, with no protocol and no checksum. \
    Its latency is half a round trip of a 150-byte frame in native mode, which is its fastest.";
const MEMIF_METHOD: &str = "**Raw memif** is `bench/memif-ceiling.c`, with the same DPDK arguments \
    as placewire. It copies each byte in at one end and out at the other, as an RDMA stack must. Its \
    bandwidth counts whole frames, headers too, so a stack that cost nothing would reach 0.94 of it. \
    Its latency is half a round trip of a 150-byte frame.";

const SHM_METHOD: &str = "**The bare ring** is `bench/shm-ceiling.c`: 16 slots of 16 KiB in shared \
    memory, with one copy in and one out.";

/// Ethernet, IPv4, and TCP with timestamps.
const HEADERS: u32 = 14 + 20 + 32;
const MSS: u32 = 1448;
const LARGE_FRAME: u32 = HEADERS + 45 * MSS;
/// With MPA's length, DDP's tagged header, 64 bytes and the CRC.
const SMALL_WRITE_FRAME: u32 = HEADERS + 2 + 14 + 64 + 4;

#[derive(Clone, Copy)]
pub(crate) enum Raw {
    Packet,
    /// In bulk, large frames from a packet socket to generic mode. For latency, native mode.
    Xdp,
    Memif,
}

/// One end on a veth pair.
#[derive(Clone, Copy)]
enum Socket {
    Packet,
    /// In `native` or `generic` mode.
    Xdp(&'static str),
}

impl Raw {
    pub fn throughput(self) -> Measurement {
        let (name, method, sockets, frame) = match self {
            Self::Packet => (
                "raw packet socket, 64 KiB frames",
                PACKET_METHOD,
                Some([Socket::Packet; 2]),
                LARGE_FRAME,
            ),
            Self::Xdp => {
                let sockets = Some([Socket::Packet, Socket::Xdp("generic")]);
                ("raw packet socket to AF_XDP, 64 KiB frames", PACKET_METHOD, sockets, LARGE_FRAME)
            }
            Self::Memif => ("raw memif, 1514 B frames", MEMIF_METHOD, None, HEADERS + MSS),
        };
        Measurement::new(name.into(), method, move |rig, seconds| {
            play(rig, sockets, ["source", "sink"], frame, seconds)
        })
    }

    pub fn latency(self) -> Measurement {
        let (link, method, sockets) = match self {
            Self::Packet => ("packet socket", PACKET_METHOD, Some([Socket::Packet; 2])),
            Self::Xdp => ("AF_XDP", XDP_METHOD, Some([Socket::Xdp("native"); 2])),
            Self::Memif => ("memif", MEMIF_METHOD, None),
        };
        let name = format!("raw {link}, {SMALL_WRITE_FRAME} B frame, latency");
        Measurement::new(name, method, move |rig, seconds| {
            play(rig, sockets, ["echo", "ping"], SMALL_WRITE_FRAME, seconds)
        })
    }
}

pub(crate) fn ring_throughput() -> Measurement {
    Measurement::new("bare ring, 16 KiB slots".into(), SHM_METHOD, |rig, seconds| {
        let (program, host) = (compiled(rig, "shm-ceiling", None), Host::new());
        let memory = memfd_create("ring", MemfdFlags::CLOEXEC).map_err(|it| it.to_string())?;
        let file = format!("/proc/{}/fd/{}", std::process::id(), memory.as_raw_fd());
        let server = format!("source 16384 {} {file}", rig.timeout.as_secs());
        let client = rig.client(&host, &program).words(&format!("sink 16384 {seconds} {file}"));
        run(rig, rig.server(&host, &program).words(&server), client)
    })
}

/// In each pair the server comes first. With no sockets, the link is a memif.
fn play(
    rig: &Rig,
    sockets: Option<[Socket; 2]>,
    [serves, measures]: [&str; 2],
    frame: u32,
    seconds: f64,
) -> Result<Sample> {
    let serve = format!("{serves} {frame} {}", rig.timeout.as_secs());
    let measure = format!("{measures} {frame} {seconds}");
    match sockets {
        Some(sockets) => on_veth(rig, sockets, &serve, &measure),
        None => on_memif(rig, &serve, &measure),
    }
}

fn on_veth(rig: &Rig, sockets: [Socket; 2], serve: &str, measure: &str) -> Result<Sample> {
    let [(server, server_mode), (client, client_mode)] = sockets.map(|socket| match socket {
        Socket::Packet => (compiled(rig, "packet-ceiling", Some("libisal")), None),
        Socket::Xdp(mode) => (compiled(rig, "xsk-ceiling", Some("libbpf")), Some(mode)),
    });
    let pair = Pair::new(Link::default());
    let server = rig.server(&pair.b, server).words(serve).arg(INTERFACE).args(server_mode);
    run(rig, server, rig.client(&pair.a, client).words(measure).arg(INTERFACE).args(client_mode))
}

fn on_memif(rig: &Rig, serve: &str, measure: &str) -> Result<Sample> {
    let (program, memif) = (compiled(rig, "memif-ceiling", Some("libdpdk")), Memif::new(rig)?);
    let join = |end: Command, role, core: usize| {
        let own = format!("--lcores=0@{core} --no-shconf --no-telemetry --log-level=*:error");
        end.current_dir(&memif.directory).words(&own).words(&Memif::arguments(role))
    };
    let client = join(rig.client(&memif.client, &program).words(measure), "client", rig.cores[0]);
    let server = join(rig.server(&memif.server, &program).words(serve), "server", rig.cores[1]);
    run(rig, server, client)
}

fn run(rig: &Rig, server: Command, client: Command) -> Result<Sample> {
    let server = server.spawn();
    server.wait_for_line("ready");
    rig.measure(&server, client, parse)
}

/// Built on first use, so that the workspace builds without these libraries.
fn compiled(rig: &Rig, name: &str, library: Option<&str>) -> PathBuf {
    let program = rig.scratch().join(name);
    if !program.exists() {
        let host = Host::new();
        let flags = |name| host.command("pkg-config").args(["--cflags", "--libs", name]).succeed();
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(name).with_extension("c");
        let cc = host.command("cc").words("-O2 -Wall -o").arg(&program).arg(source);
        cc.words(&library.map_or(String::new(), |name| flags(name).stdout)).succeed();
    }
    program
}

fn parse(output: &str) -> Result<Sample> {
    // DPDK may log to standard output first.
    let report = json(output.lines().rfind(|line| line.starts_with('{')).unwrap_or(output))?;
    let number = |pointer| number_at(&report, pointer);
    if report.get("latency_us").is_some() {
        Sample::latency(number("/latency_us/p50")?, Some(number("/latency_us/p99")?))
    } else {
        Sample::throughput(number("/gbps")?, number("/frames_per_second")?, number("/seconds")?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_both_kinds_of_report() {
        let sink =
            "EAL: a remark\n{\"seconds\": 1.0, \"gbps\": 4.5, \"frames_per_second\": 370000.0}\n";
        assert_eq!(parse(sink), Sample::throughput(4.5, 370e3, 1.0));
        let ping = "{\"latency_us\": {\"p50\": 2.5, \"p99\": 4.0}}\n";
        assert_eq!(parse(ping), Sample::latency(2.5, Some(4.0)));
        assert!(parse("").unwrap_err().contains("not JSON"));
    }
}
