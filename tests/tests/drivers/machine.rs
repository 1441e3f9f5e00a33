//! A guest that runs placewire, and a peer of the kernel's TCP beside it.

use std::net::TcpStream;
use std::time::Duration;

use lab::{Bridge, Command, Guest, Job, Link, Output, Signal, placewire};

const OPERATIONS: [&str; 5] = ["write", "read", "send", "atomic", "stream"];
const TEST: &str =
    "--verify --json --connections 64 --size 8k --depth 2 --seconds 0.1 --timeout 60";
const SETTINGS: &str = "ip -details link show eth0; tc qdisc show dev eth0
                        for what in k l g; do ethtool -$what eth0; done; true";

pub struct Machine {
    guest: Guest,
    net: Bridge,
    settings: String,
}

#[track_caller]
fn assert_passed(output: Output) {
    let output = output.success();
    let report = output.json();
    assert!(report["errors"] == 0 && report["messages"].as_u64() >= Some(64), "{output}");
}

impl Machine {
    /// With these options of `siw-guest run`.
    pub fn boot(options: &str) -> Self {
        let (net, program) = (Bridge::new(Link::default()), placewire());
        let share = ["--share", program.parent().unwrap().to_str().unwrap()];
        let guest = Guest::boot_with(&net, &Vec::from_iter(options.split(' ').chain(share)));
        let mut machine = Self { guest, net, settings: String::new() };
        machine.wait_for_link();
        machine.settings = machine.sh(SETTINGS);
        println!("{}", machine.sh(&format!("uname -r; {} info", program.display())));
        machine
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.guest.run(script).success().stdout
    }

    fn wait_for_link(&self) {
        self.sh("until ip link show eth0 | grep -q 'state UP'; do sleep 0.1; done");
    }

    /// Returns it with the line that tells its transport.
    fn listen(&self, options: &str) -> (Job<'_>, String) {
        let (program, address) = (placewire(), self.guest.v4);
        let command =
            format!("{} perf --listen {address} --timeout 60 {options}", program.display());
        let listener = self.guest.spawn(&format!("echo $$ >/run/listener; exec {command}"));
        let line = listener.wait_for_line("listening on");
        println!("{line}");
        (listener, line)
    }

    fn segments_of_the_kernel(&self) -> usize {
        self.sh("nstat -asz TcpInSegs | tail -1")
            .split_whitespace()
            .nth(1)
            .unwrap()
            .parse()
            .unwrap()
    }

    fn signal(&self, signal: &str) {
        self.sh(&format!("kill -{signal} $(cat /run/listener)"));
    }

    fn peer(&self, words: &str) -> Command {
        self.net.a.command(placewire()).words(&format!("perf --transport kernel {words}"))
    }

    /// Each operation on 64 connections to the guest, and then Writes on 64 from it.
    pub fn serves_and_connects(&self, options: &str, transport: &str) {
        let (listener, line) = self.listen(options);
        assert!(line.contains(transport), "{line}");
        let before = self.segments_of_the_kernel();
        for operation in OPERATIONS {
            assert_passed(
                self.peer(&format!("{} --op {operation} {TEST}", self.guest.v4)).output(),
            );
        }
        // The listener's line is only a plan. The kernel has seen the handshakes, and little more.
        let each = (self.segments_of_the_kernel() - before) / (OPERATIONS.len() * 65);
        assert!(!options.contains("auto") || each <= 3, "{each} segments of each connection");
        self.signal("INT");
        listener.wait().success();

        let far = self.peer(&format!("--listen {} --timeout 60", self.net.a.v4)).spawn();
        far.wait_for_line("listening on");
        let words = format!("{} perf {} {options} {TEST}", placewire().display(), self.net.a.v4);
        let output = self.guest.run(&words);
        assert!(output.stderr.contains(transport), "{output}");
        assert_passed(output);
    }

    pub fn serves_two_threads(&self) {
        let (listener, _) = self.listen("--transport xdp --interface eth0 --threads 2");
        assert_passed(self.peer(&format!("{} --threads 2 {TEST}", self.guest.v4)).output());
        self.signal("INT");
        listener.wait().success();
    }

    /// A ping loses nothing while a listener starts, is stopped in the midst of a test, and is killed.
    pub fn auto_disturbs_nothing(&self) {
        let ping =
            self.net.a.command("ping").words(&format!("-n -i 0.02 {}", self.guest.v4)).spawn();
        let answers = || {
            let text = ping.stdout();
            let numbers =
                text.split("icmp_seq=").filter_map(|rest| rest.split_once(" ttl")?.0.parse().ok());
            std::collections::BTreeSet::<usize>::from_iter(numbers)
        };
        let answer_more = || {
            let before = answers().len();
            lab::wait_until("more answers", || answers().len() > before + 25);
        };
        answer_more();
        let (listener, _) = self.listen("");
        let test = self
            .peer(&format!("{} --size 4k --depth 4 --seconds 600 --timeout 60", self.guest.v4))
            .spawn();
        test.wait_for_line("connected to");
        let stat = self.sh(&format!("{} stat", placewire().display()));
        assert_eq!(stat.matches("connected, over packet").count(), 2, "{stat}");
        self.signal("STOP");
        answer_more();
        self.signal("KILL");
        listener.wait();
        assert_eq!(test.wait().code, 1);
        answer_more();
        let answers = answers();
        assert_eq!(answers.last(), Some(&answers.len()), "{}", ping.stop(Signal::INT));
        self.is_as_it_was();
    }

    /// In zero-copy mode the kernel's frames arrive in our buffers too.
    pub fn a_stopped_xdp_cuts_nothing_off(&self) {
        self.wait_for_link();
        let (_listener, line) = self.listen("--transport xdp");
        assert!(line.contains("zero-copy"), "{line}");
        self.signal("STOP");
        // Until every queue's chunks would have been used up.
        let target = (self.guest.v4, 18515).into();
        let knock = |_| drop(TcpStream::connect_timeout(&target, Duration::from_micros(300)));
        self.net.a.run(|| (0..12_000).for_each(knock));
        let port = "--listen 0.0.0.0:7174 --transport kernel";
        self.guest
            .spawn(&format!("{} perf {port}", placewire().display()))
            .wait_for_line("listening on");
        // Connections are spread over the queues, where a ping would try one.
        assert_passed(self.peer(&format!("{}:7174 {TEST}", self.guest.v4)).output());
    }

    #[track_caller]
    pub fn is_as_it_was(&self) {
        self.wait_for_link();
        assert_eq!(self.sh(SETTINGS), self.settings);
    }

    /// Takes the adapter from its driver, and returns the options that name it.
    pub fn give_to_dpdk(&self) -> String {
        let script = r"set -e
            device=$(ethtool -i eth0 | sed -n 's/^bus-info: //p')
            modprobe -a uio_pci_generic tun
            echo 128 >/proc/sys/vm/nr_hugepages
            echo $device >/sys/bus/pci/devices/$device/driver/unbind
            echo uio_pci_generic >/sys/bus/pci/devices/$device/driver_override
            echo $device >/sys/bus/pci/drivers_probe
            echo -n $device";
        let device = self.sh(script);
        format!("--dpdk '--in-memory -a {}' --address {}/24", device.trim(), self.guest.v4)
    }
}
