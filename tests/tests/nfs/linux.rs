//! The Linux kernel's client, over siw.

use std::fs;
use std::net::IpAddr;
use std::path::Path;

use lab::{Bridge, Guest, Link, Signal, wait_until};

use crate::ganesha::{self, Ganesha};
use crate::{MIB, noise, start_gateway};

fn boot(net: &Bridge) -> Guest {
    let guest = Guest::boot(net);
    let script = "set -e
        modprobe -a nfsv3 nfsv4 rpcrdma
        printf 'tcp 6 TCP\\nudp 17 UDP\\n' >/etc/protocols";
    guest.run(script).success();
    guest
}

fn mount(server: IpAddr, version: &str, directory: &str) -> String {
    let (six, host) =
        if server.is_ipv6() { ("6", format!("[{server}]")) } else { ("", server.to_string()) };
    let (path, legacy) = match version {
        "3" => (ganesha::PATH, format!(",nolock,mountproto=tcp{six}")),
        _ => ("/export", String::new()),
    };
    // On a busy machine the guest would give up on its own queue of writes after the usual minute.
    let options = format!("vers={version},proto=rdma{six},port=20049,timeo=6000{legacy}");
    format!("mkdir -p {directory}; mount -t nfs -o {options} '{host}:{path}' {directory}")
}

/// What the client has counted on the RDMA transport of one mount.
#[derive(Debug)]
struct Counts {
    connects: u64,
    /// Read, Write and Reply chunks.
    chunks: [u64; 3],
    bad_replies: u64,
}

impl Counts {
    fn of(guest: &Guest, directory: &str) -> Self {
        let all = guest.run("grep -e mounted -e xprt: /proc/self/mountstats").success().stdout;
        let (_, mount) = all.split_once(&format!("mounted on {directory} with")).expect(&all);
        let (_, transport) = mount.split_once("xprt:\t").expect(&all);
        let numbers = transport.lines().next().unwrap().strip_prefix("rdma ").expect(&all);
        let at: Vec<u64> = numbers.split_whitespace().map(|word| word.parse().unwrap()).collect();
        Self { connects: at[2], chunks: [at[10], at[11], at[12]], bad_replies: at[7] + at[19] }
    }
}

/// The emulated guest needs minutes for the largest file, so that is for `make test-nfs-full`.
fn sizes() -> Vec<usize> {
    let largest = std::env::var_os("LAB_NFS_FULL").map(|_| 32 * MIB - 1);
    [0, 1, 3901, 4097, 65_538, MIB + 3].into_iter().chain(largest).collect()
}

#[test]
fn every_version_and_family_carries_files_directories_and_links() {
    // The guest pays for each frame.
    let net = Bridge::new(Link::default().mtu(9000));
    let mut server = Ganesha::new(&net.b);
    let guest = boot(&net);
    let export = server.export();
    for directory in [export.join("given"), guest.share().join("given")] {
        fs::create_dir(&directory).unwrap();
        for size in sizes() {
            fs::write(directory.join(size.to_string()), noise(size)).unwrap();
        }
    }
    let names: Vec<_> = (0..5000).map(|n| format!("{n:04}{}", "x".repeat(n % 23))).collect();
    fs::create_dir(export.join("crowd")).unwrap();
    names.iter().for_each(|name| fs::write(export.join("crowd").join(name), "").unwrap());
    let target: String = (0..999).map(|n| format!("{n:03}/")).chain(["end".into()]).collect();
    std::os::unix::fs::symlink(&target, export.join("link")).unwrap();
    server.start();
    let gateway = start_gateway(&net.b, "--server 127.0.0.1");
    guest.run("cp -r given /tmp/given").success();

    let addresses: [IpAddr; 2] = [net.b.v4.into(), net.b.v6.into()];
    let matrix = ["4.2", "4.1", "3"].into_iter().flat_map(|v| addresses.map(|ip| (v, ip)));
    for (index, (version, address)) in matrix.enumerate() {
        let list: Vec<_> = sizes().iter().map(usize::to_string).collect();
        // One block for each file, since dd drops O_DIRECT for a short one.
        let script = format!(
            "set -e
             {mount}
             grep -q 'vers={version},' /proc/mounts
             mkdir /mnt/nfs/{index}
             for size in {list}; do
                 block=bs=$((size ? size : 1))
                 dd if=/tmp/given/$size of=/mnt/nfs/{index}/buffered$size bs=100k status=none
                 echo buffered $size.
                 dd if=/tmp/given/$size of=/mnt/nfs/{index}/direct$size $block oflag=direct status=none
                 echo direct $size.
                 cmp /mnt/nfs/given/$size /tmp/given/$size
                 echo read $size.
                 dd if=/mnt/nfs/given/$size $block iflag=direct status=none | cmp - /tmp/given/$size
             done
             ln -s {target} /mnt/nfs/{index}/link
             readlink /mnt/nfs/link >listing{index}
             ls /mnt/nfs/crowd >>listing{index}",
            mount = mount(address, version, "/mnt/nfs"),
            list = list.join(" "),
        );
        let job = guest.spawn(&script);
        // Each step gets the lab's patience anew.
        for size in &list {
            for step in ["buffered", "direct", "read"] {
                job.wait_for_line(&format!("{step} {size}."));
            }
        }
        job.wait().success();
        let what = format!("NFS {version} at {address}");
        let written = export.join(index.to_string());
        for size in sizes() {
            for mode in ["buffered", "direct"] {
                let file = fs::read(written.join(format!("{mode}{size}"))).unwrap();
                assert!(file == noise(size), "{what}: {size} bytes, {mode}");
            }
        }
        assert_eq!(fs::read_link(written.join("link")).unwrap(), Path::new(&target), "{what}");
        let listing = fs::read_to_string(guest.share().join(format!("listing{index}"))).unwrap();
        assert!(listing.lines().eq([&target].into_iter().chain(&names)), "{what}: {listing:.9000}");
        // A reconnect would hide a fault behind a retry.
        let counts = Counts::of(&guest, "/mnt/nfs");
        let sound = counts.connects == 1 && counts.bad_replies == 0 && !counts.chunks.contains(&0);
        assert!(sound, "{what}: {counts:?}");
        guest.run("umount /mnt/nfs").success();
        fs::remove_dir_all(written).unwrap();
    }

    for command in gateway.stdout().lines() {
        let check = "cmp /mnt/nfs/export/given/4097 /tmp/given/4097";
        guest.run(&format!("set -e; {command}/nfs; {check}; umount /mnt/nfs")).success();
    }
    let log = gateway.stop(Signal::TERM).success().stderr;
    assert!(!log.contains("refused") && !log.contains("disconnected"), "{log}");
    assert!(log.contains("connected over xdp") && !log.contains("over kernel"), "{log}");
}

#[test]
fn a_mount_has_the_rights_of_the_clients_address() {
    let net = Bridge::new(Link::default());
    let mut server = Ganesha::read_only_to_clients(&net.b);
    fs::write(server.export().join("file"), "old\n").unwrap();
    server.start();
    let (_gateway, guest) = (start_gateway(&net.b, "--server 127.0.0.1"), boot(&net));
    for (version, address) in [("4.2", net.b.v4.into()), ("3", net.b.v6.into())] {
        let mount = mount(address, version, "/mnt/nfs");
        let script = format!("{mount}; cat /mnt/nfs/file; mkdir /mnt/nfs/new; umount /mnt/nfs");
        let output = guest.run(&script);
        assert!(output.stdout == "old\n" && output.stderr.contains("Read-only"), "{output}");
    }
}

const FILE: usize = 512 * 1024 + 1;
const VERSIONS: [&str; 2] = ["3", "4.2"];

#[test]
fn writes_survive_a_killed_gateway_and_a_killed_server_and_a_full_disk_is_an_error() {
    let net = Bridge::new(Link::default());
    let mut server = Ganesha::new(&net.b);
    server.start();
    let gateway = start_gateway(&net.b, "--server 127.0.0.1");
    let (guest, export) = (boot(&net), server.export());
    fs::write(guest.share().join("data"), noise(FILE)).unwrap();
    let writers = VERSIONS.map(|version| {
        guest.spawn(&format!(
            "set -e
             {}
             modes=(oflag=direct conv=fsync)
             for ((n = 0; ; n++)); do
                 [[ ! -e stop ]] || exit 0
                 dd if=data of=/mnt/{version}/{version}-$n bs=32k ${{modes[n % 2]}} status=none
                 echo >>acknowledged{version}
             done",
            mount(net.b.v4.into(), version, &format!("/mnt/{version}")),
        ))
    });
    let acknowledged = |version: &str| {
        fs::read(guest.share().join(format!("acknowledged{version}"))).unwrap_or_default().len()
    };
    let file = |version: &str, n: usize| export.join(format!("{version}-{n}"));
    let check_acknowledged = || {
        for version in VERSIONS {
            for n in 0..acknowledged(version) {
                assert!(fs::read(file(version, n)).unwrap() == noise(FILE), "{version}-{n}");
            }
        }
    };
    // Returns when both writers have finished two more files, and one is amid the next.
    let write_on = || {
        for (version, before) in VERSIONS.map(|version| (version, acknowledged(version))) {
            (1..=2)
                .for_each(|more| wait_until("a write", || acknowledged(version) >= before + more));
        }
        wait_until("a file that is half written", || {
            let newest = VERSIONS.map(|version| fs::metadata(file(version, acknowledged(version))));
            newest.iter().flatten().any(|file| (1..FILE as u64 / 2).contains(&file.len()))
        });
    };

    write_on();
    gateway.stop(Signal::KILL);
    check_acknowledged();
    let gateway = start_gateway(&net.b, "--server 127.0.0.1");
    // Our TCP died without a word. A mount that only waits for replies would learn of it at its
    // `timeo`, so make each send a call.
    guest.run("stat --file-system /mnt/3 /mnt/4.2").success();
    write_on();
    server.kill();
    gateway.wait_for_line("cannot reach the NFS server");
    check_acknowledged();
    server.start();
    write_on();
    fs::write(guest.share().join("stop"), "").unwrap();
    for writer in writers {
        writer.wait().success();
    }
    check_acknowledged();

    server.shrink(100_000);
    for version in VERSIONS {
        let counts = Counts::of(&guest, &format!("/mnt/{version}"));
        assert!(counts.connects >= 3 && counts.bad_replies == 0, "{counts:?}");
        for mode in ["oflag=direct", "conv=fsync"] {
            let output = guest.run(&format!("dd if=data of=/mnt/{version}/full bs=32k {mode}"));
            assert!(output.code == 1 && output.stderr.contains("No space left"), "{output}");
        }
    }
}

/// The server is the guest's own nfsd over TCP, since Ganesha's VFS export gives no delegations.
#[test]
fn the_kernels_server_recalls_a_delegation_over_the_back_channel() {
    let net = Bridge::new(Link::default());
    let guest = boot(&net);
    let options = format!("--server {} --gateway-rights --privileged-port", guest.v4);
    let gateway = start_gateway(&net.b, &options);
    let script = format!(
        "set -e
         modprobe nfsd
         mkdir -p /export /mnt/nfs /var/lib/nfs/{{v4recovery,rpc_pipefs}}
         mount -t tmpfs export /export
         mount -t nfsd nfsd /proc/fs/nfsd
         touch /var/lib/nfs/{{etab,rmtab}} /etc/exports
         echo old >/export/file
         exportfs -o rw,fsid=0,secure,no_root_squash,no_subtree_check {address}:/export
         rpc.mountd -N 3
         rpc.nfsd -N 3 -p 2049 --grace-time 10 2
         echo Y >/proc/fs/nfsd/v4_end_grace || true
         mount -t nfs -o vers=4.1,proto=rdma,port=20049 {address}:/ /mnt/nfs
         until grep -qsi deleg /proc/fs/nfsd/clients/*/states; do cat /mnt/nfs/file >/dev/null; done
         events=/sys/kernel/debug/tracing
         echo 1 >$events/events/nfs4/nfs4_cb_recall/enable
         exec 3</mnt/nfs/file
         echo 1 >$events/events/nfsd/nfsd_cb_recall_done/enable
         echo newer >/export/file
         cat /mnt/nfs/file
         until grep -q nfsd_cb_recall_done $events/trace; do sleep 0.1; done
         cat $events/trace",
        address = net.b.v4,
    );
    let output = guest.run(&script).success();
    let traced = |event: &str, outcome: &str| {
        output.stdout.lines().any(|line| line.contains(event) && line.contains(outcome))
    };
    assert!(output.stdout.starts_with("newer\n"), "{output}");
    assert!(traced("nfs4_cb_recall:", "error=0"), "{output}");
    assert!(traced("nfsd_cb_recall_done:", "status=0"), "{output}");
    assert_eq!(Counts::of(&guest, "/mnt/nfs").connects, 1, "{gateway}");
}
