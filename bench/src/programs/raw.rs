//! The links with no protocol on top: `xsk-ceiling.c` and `memif-ceiling.c`.

use std::path::{Path, PathBuf};

use lab::{Command, Host, INTERFACE, Link, Pair};

use super::memif::{ETHERNET_HEADER, Memif};
use super::{json, number_at};
use crate::Result;
use crate::plan::Measurement;
use crate::rig::Rig;
use crate::sample::Sample;

const XDP_METHOD: &str = "**Raw AF_XDP** is `bench/xsk-ceiling.c`: native mode, no protocol, no \
    checksum, and one copy of each byte at each end. Its bandwidth counts whole frames, headers \
    too, so a stack that cost nothing would reach 0.94 of it at MTU 1500 and 0.99 at MTU 9000. Its \
    latency is half a round trip of a 150-byte frame, the frame of a 64 B Write. veth has no \
    zero-copy mode, and kernel TCP with offloads on neither cuts nor checksums segments there, so \
    in bulk that is out of AF_XDP's reach on this link.";
const MEMIF_METHOD: &str = "**Raw memif** is `bench/memif-ceiling.c`, with the same DPDK arguments \
    as placewire. Like testpmd, it never touches the frames; the copying variant copies each byte \
    once at each end, as an RDMA stack must. Both count whole frames, and the latency is half a \
    round trip of a 150-byte frame.";

/// Ethernet, IPv4, TCP with timestamps, MPA's length, DDP's tagged header, 64 bytes and the CRC.
const SMALL_WRITE_FRAME: u32 = ETHERNET_HEADER + 20 + 32 + 2 + 14 + 64 + 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Raw {
    Xdp,
    Memif,
    CopyingMemif,
}

impl Raw {
    pub fn throughput(self, mtu: u32) -> Measurement {
        self.measurement(&format!("MTU {mtu}"), mtu, mtu + ETHERNET_HEADER, ["source", "sink"])
    }

    pub fn latency(self) -> Measurement {
        let what = format!("{SMALL_WRITE_FRAME} B frame, latency");
        self.measurement(&what, 1500, SMALL_WRITE_FRAME, ["echo", "ping"])
    }

    fn measurement(
        self,
        what: &str,
        mtu: u32,
        frame: u32,
        roles: [&'static str; 2],
    ) -> Measurement {
        let (name, method) = match self {
            Self::Xdp => ("raw AF_XDP", XDP_METHOD),
            Self::Memif => ("raw memif", MEMIF_METHOD),
            Self::CopyingMemif => ("raw memif, copying", MEMIF_METHOD),
        };
        Measurement::new(format!("{name}, {what}"), method, move |rig, seconds| {
            let serve = format!("{} {frame} {}", roles[0], rig.timeout.as_secs());
            let measure = format!("{} {frame} {seconds}", roles[1]);
            if self == Self::Xdp {
                on_veth(rig, mtu, &serve, &measure)
            } else {
                let handling = if self == Self::Memif { "untouched" } else { "copy" };
                on_memif(rig, mtu, &format!("{serve} {handling}"), &format!("{measure} {handling}"))
            }
        })
    }
}

fn on_veth(rig: &Rig, mtu: u32, serve: &str, measure: &str) -> Result<Sample> {
    let program = compiled(rig, "xsk-ceiling", "libbpf");
    let pair = Pair::new(Link::default().mtu(mtu));
    let server = rig.server(&pair.b, &program).words(serve).arg(INTERFACE);
    run(rig, server, rig.client(&pair.a, &program).words(measure).arg(INTERFACE))
}

fn on_memif(rig: &Rig, mtu: u32, serve: &str, measure: &str) -> Result<Sample> {
    let (program, memif) = (compiled(rig, "memif-ceiling", "libdpdk"), Memif::new(rig, mtu)?);
    let join = |end: Command, role, core: usize| {
        let own = format!("--lcores=0@{core} --no-shconf --no-telemetry --log-level=*:error");
        end.current_dir(&memif.directory).words(&own).words(&memif.arguments(role))
    };
    let client = join(rig.client(&memif.client, &program).words(measure), "client", rig.cores[0]);
    let server = join(rig.server(&memif.server, &program).words(serve), "server", rig.cores[1]);
    run(rig, server, client)
}

fn run(rig: &Rig, server: Command, client: Command) -> Result<Sample> {
    let server = server.spawn();
    server.wait_for_line("ready");
    rig.measure(server, client, parse)
}

/// Built on first use, so that the workspace builds without these libraries.
fn compiled(rig: &Rig, name: &str, library: &str) -> PathBuf {
    let program = rig.scratch().join(name);
    if !program.exists() {
        let host = Host::new();
        let flags = host.command("pkg-config").args(["--cflags", "--libs", library]).succeed();
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(name).with_extension("c");
        let cc = host.command("cc").words("-O2 -Wall -o").arg(&program).arg(source);
        cc.words(&flags.stdout).succeed();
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
