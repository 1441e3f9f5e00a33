//! nfs-ganesha under `nfs-load`, with and without `placewire nfs` in front of it.

use lab::{Command, INTERFACE, Node, Pair, Process};

use super::load::{self, Direction};
use crate::format::MIB;
use crate::plan::Measurement;
use crate::rig::{self, CUBIC, Rig};

const METHOD: &str = "**NFS** is nfs-ganesha under `nfs-load`: sequential NFS 3 READs, or unstable \
    WRITEs, of 1 MiB on one connection, 16 in flight. The file has 256 MiB and is on a tmpfs. The \
    same calls go either straight to the server over kernel TCP, or over RDMA to `placewire nfs`, \
    which has its default settings and shares the server's one core. Over TCP the client blocks on \
    its socket, and over RDMA it polls.";

const EXPORT: &str = "/run/export";
const MOUNT_PORT: u16 = 20048;

pub(crate) fn through_gateway(direction: Direction) -> Measurement {
    Measurement::new(format!("placewire nfs, 1 MiB {direction}s"), METHOD, move |rig, seconds| {
        let pair = rig::veth(CUBIC);
        let _server = start_server(rig, &pair.b);
        let (address, client_address) = (pair.b.v4, pair.a.v4);
        // The gateway reaches the server by this route.
        pair.b.ip(&format!("route replace local {address} dev {INTERFACE} congctl {CUBIC}"));
        let relay =
            format!("nfs --listen {address} --server 127.0.0.1 --allow {client_address}/32");
        let gateway = rig.server(&pair.b, &rig.placewire).words(&relay).spawn();
        gateway.wait_for_line("listening on");
        rig.measure(&gateway, client(rig, &pair, direction, seconds), |output| {
            // MOUNT and the server use the kernel's TCP, so its count would tell nothing here.
            let bypass = load::bypass();
            if !gateway.stderr().contains(&format!("connected over {bypass} ")) {
                return Err(format!("not bypassed: the gateway's end is not on {bypass}"));
            }
            load::parse(output, &bypass)
        })
    })
}

pub(crate) fn over_tcp(direction: Direction) -> Measurement {
    Measurement::new(format!("NFS over TCP, 1 MiB {direction}s"), METHOD, move |rig, seconds| {
        let pair = rig::veth(CUBIC);
        let server = start_server(rig, &pair.b);
        let client = client(rig, &pair, direction, seconds).arg("--tcp");
        rig.measure(&server, client, |output| load::parse(output, "tcp"))
    })
}

fn client(rig: &Rig, pair: &Pair, direction: Direction, seconds: f64) -> Command {
    rig.client(&pair.a, rig.placewire.with_file_name("nfs-load")).words(&format!(
        "{} --mount-port {MOUNT_PORT} --export {EXPORT} --file data \
         --op {direction} --size {MIB} --depth 16 --seconds {seconds}",
        pair.b.v4
    ))
}

/// A program in the lab has a mount namespace of its own, so none of this outlives the server.
fn start_server(rig: &Rig, host: &Node) -> Process {
    let settings = format!(
        "NFS_CORE_PARAM {{
            Protocols = 3; MNT_Port = {MOUNT_PORT};
            Enable_UDP = false; Enable_NLM = false; Enable_RQUOTA = false;
        }}
        NFSV4 {{ Graceless = true; }}
        NFS_KRB5 {{ Active_krb5 = false; }}
        EXPORT {{
            Export_Id = 1; Path = {EXPORT}; Protocols = 3;
            Access_Type = RW; Squash = None; SecType = sys; FSAL {{ Name = VFS; }}
        }}"
    );
    // It will not serve NFS 3 without rpcbind.
    let script = format!(
        "for directory in /run /var/lib/nfs; do mount -t tmpfs scratch $directory; done
        mkdir /run/rpcbind {EXPORT}
        cat >/run/ganesha.conf
        rpcbind -f &
        mount -t tmpfs export {EXPORT}
        dd if=/dev/zero of={EXPORT}/data bs=1M count=256 status=none
        until test -S /run/rpcbind.sock; do sleep 0.01; done
        exec ganesha.nfsd -F -L STDERR -f /run/ganesha.conf -p /run/ganesha.pid"
    );
    let server = rig.server(host, "sh").args(["-ec", &script]).stdin(settings).spawn();
    server.wait_for_line("NFS SERVER INITIALIZED");
    server
}
