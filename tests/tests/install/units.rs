//! The systemd units. The lab has no systemd, so setpriv gives the program what a unit names, and
//! strace tells whether it keeps within the unit's filters.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::net::TcpListener;
use std::os::unix::fs::chown;

use lab::{Command, Host, Link, PATIENCE, Pair, Process};
use placewire::{Buffer, Endpoint, Transport, Work};
use placewire_srp::initiator::{self, Data, Initiator};
use tempfile::TempDir;

use crate::installed;

const NFS: &str = "placewire-nfs.service";
const SRP: &str = "placewire-srp@.service";
const NOBODY: u32 = 65534;

struct Service {
    prefix: TempDir,
    unit: String,
    net: Pair,
}

impl Service {
    fn new(name: &str) -> Self {
        let prefix = installed();
        let unit = fs::read_to_string(prefix.path().join("lib/systemd/system").join(name)).unwrap();
        Self { prefix, unit, net: Pair::new(Link::default().queues(4)) }
    }

    fn setting(&self, key: &str) -> Vec<&str> {
        let value = self.unit.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
        value.unwrap_or_else(|| panic!("no {key} in {}", self.unit)).split(' ').collect()
    }

    /// The unit's command as an ordinary user, under systemd's default limit on locked memory.
    fn command(&self, capabilities: &[&str], arguments: &str) -> Command {
        let set: String = capabilities.iter().map(|name| name.replace("CAP_", ",+")).collect();
        let set = format!("-all{}", set.to_lowercase());
        let line = self.setting("ExecStart").join(" ").replace('"', "");
        (self.net.b.command("strace").current_dir(&self.prefix))
            .words("-f -o calls prlimit --memlock=8388608 setpriv --no-new-privs --clear-groups")
            .words(&format!("--reuid {NOBODY} --regid {NOBODY}"))
            .words(&format!("--inh-caps {set} --ambient-caps {set} --bounding-set {set}"))
            .words(&line.replace("$ARGUMENTS", arguments))
            .words("--allow 192.0.2.1 --transport xdp")
    }

    fn start(&self, arguments: &str) -> Process {
        let capabilities = self.setting("AmbientCapabilities");
        assert_eq!(capabilities, self.setting("CapabilityBoundingSet"));
        let process = self.command(&capabilities, arguments).spawn();
        assert!(process.wait_for_line("listening on").contains("over xdp"), "{process}");
        process
    }

    fn client(&self) -> Endpoint {
        self.net
            .a
            .run(|| Endpoint::builder().transport(Transport::Kernel).timeout(PATIENCE).open())
            .unwrap()
    }

    fn stop_and_check_calls(&self, process: Process) {
        let pid = fs::read_to_string(format!("/proc/{0}/task/{0}/children", process.id())).unwrap();
        let stat = self.net.b.command(lab::placewire()).args(["stat", pid.trim()]).succeed();
        assert!(stat.stdout.contains("listening on"), "{stat}");
        process.interrupt_group();
        process.wait().success();

        let (allowed, families) =
            (expand(self.setting("SystemCallFilter")), self.setting("RestrictAddressFamilies"));
        let trace = fs::read_to_string(self.prefix.path().join("calls")).unwrap();
        let (_, ours) = trace.rsplit_once("execve(").unwrap();
        assert!(ours.contains("socket(AF_XDP"));
        for line in ours.lines().skip(1) {
            let call = line.split_whitespace().nth(1).and_then(|call| call.split_once('('));
            let Some((name, first)) = call else { continue };
            assert!(allowed.contains(name), "the unit forbids {line}");
            assert!(name != "socket" || families.contains(&first.trim_end_matches(',')), "{line}");
            // Neither a refused privilege nor its silent lack may hide behind a passing test.
            assert!(!line.contains("EPERM"), "{line}");
        }
    }
}

/// The system calls of a filter, with systemd's groups spelled out.
fn expand(filter: Vec<&str>) -> BTreeSet<String> {
    let (groups, calls): (Vec<_>, Vec<_>) =
        filter.into_iter().partition(|name| name.starts_with('@'));
    let mut calls: BTreeSet<_> = calls.into_iter().map(String::from).collect();
    if !groups.is_empty() {
        let listing = Host::new().command("systemd-analyze").arg("syscall-filter").args(groups);
        let listing = listing.succeed().stdout;
        calls
            .extend(expand(listing.lines().filter_map(|line| line.strip_prefix("    ")).collect()));
    }
    calls
}

#[test]
fn systemd_finds_no_fault_in_the_units() {
    let prefix = installed();
    let verify = Host::new().command("systemd-analyze").words("verify --man=no");
    let units = [NFS, SRP].map(|name| prefix.path().join("lib/systemd/system").join(name));
    let output = verify.args(units).succeed();
    assert!(!output.stderr.contains("placewire"), "{output}");
}

#[test]
fn srp_serves_a_disk_with_what_its_unit_gives() {
    let service = Service::new(SRP);
    let image = service.prefix.path().join("disk.img");
    File::create(&image).unwrap().set_len(1 << 20).unwrap();
    chown(&image, Some(NOBODY), None).unwrap();
    let process = service.start("--listen 192.0.2.2 disk.img");

    let (endpoint, address) = (service.client(), (service.net.b.v4, 5555).into());
    let login = initiator::login(process.wait_for_line("id_ext=").parse().unwrap(), 1, false);
    let log_in = || Initiator::connect(&endpoint, address, &login, 4096, PATIENCE);
    let client = service.net.a.run(log_in).unwrap();
    client.memory.write_at(0, &[7; 4096]);
    let span = client.memory.span();
    for (cdb, data) in [
        (initiator::write(0, 4096, true), Data::Out(span)),
        (initiator::read(4096, 4096), Data::In(span)),
    ] {
        assert_eq!(client.call(initiator::command(1, &cdb, data)).unwrap().status, 0);
    }
    assert_eq!(fs::read(&image).unwrap()[..4096], [7; 4096]);
    service.stop_and_check_calls(process);
}

#[test]
fn nfs_relays_a_call_with_what_its_unit_gives() {
    let service = Service::new(NFS);
    let server = service.net.b.run(|| TcpListener::bind("[::]:2049")).unwrap();
    let process = service.start("--listen 192.0.2.2 --server localhost");

    let endpoint = service.client();
    let completions = endpoint.completion_queue(1).unwrap();
    let client = endpoint.protection_domain().queue_pair(&completions).unwrap();
    service.net.a.run(|| client.connect((service.net.b.v4, 20049).into(), ())).unwrap();
    // An inline message (RFC 8166 §4.2) with NFS 4's NULL.
    let header = [9, 1, 1, 0, 0, 0, 0].map(u32::to_be_bytes).concat();
    let call = [9, 0, 2, 100_003, 4, 0, 0, 0, 0, 0].map(u32::to_be_bytes).concat();
    client.post(Work::send(Buffer::from([&header[..], &call].concat()))).unwrap();
    let (mut relayed, mut record) = (server.accept().unwrap().0, [0; 44]);
    assert_eq!(relayed.peer_addr().unwrap().ip().to_canonical(), service.net.a.v4);
    relayed.set_read_timeout(Some(PATIENCE)).unwrap();
    relayed.read_exact(&mut record).unwrap();
    assert_eq!(record[4..], call);
    service.stop_and_check_calls(process);
}

#[test]
fn xdp_fails_without_any_one_of_the_capabilities() {
    let service = Service::new(NFS);
    let all = service.setting("AmbientCapabilities");
    for missing in &all {
        let rest: Vec<_> = all.iter().copied().filter(|name| name != missing).collect();
        let output = service
            .command(&rest, "--listen 192.0.2.2 --server localhost --gateway-rights")
            .output();
        assert!(output.code == 1 && output.stderr.contains(missing), "without {missing}: {output}");
    }
}
