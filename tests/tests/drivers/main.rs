//! placewire itself in the guest, on real drivers and emulated adapters. An emulator shows only that
//! it is right, and nothing of speed.
//!
//! `make test-drivers` also runs the tests that are marked as ignored.

mod machine;

use machine::Machine;

fn passes_everything(machine: &Machine, xdp_mode: &str) {
    machine.auto_disturbs_nothing();
    for transport in ["auto", "packet"] {
        machine.serves_and_connects(&format!("--transport {transport}"), "over packet");
    }
    machine.serves_and_connects("--transport xdp", &format!("over xdp (eth0, {xdp_mode}"));
    machine.is_as_it_was();
}

#[test]
fn virtio_net_with_one_queue() {
    passes_everything(&Machine::boot("--offloads on"), "native mode");
}

#[test]
#[ignore = "make test-drivers"]
fn virtio_net_with_four_queues() {
    let machine = Machine::boot("--offloads on --queues 4");
    passes_everything(&machine, "native mode");
    machine.serves_two_threads();
}

#[test]
#[ignore = "make test-drivers"]
fn virtio_net_that_adds_queues_for_a_program() {
    let machine = Machine::boot("--offloads on --queues 4 --cpus 2");
    assert!(machine.sh("ethtool -l eth0 | tail -1").ends_with("\t2\n"));
    machine.serves_and_connects("--transport xdp", "4 queues)");
    machine.is_as_it_was();
}

#[test]
#[ignore = "make test-drivers"]
fn virtio_net_that_cannot_turn_its_offloads_off() {
    let machine = Machine::boot("--offloads on --nic virtio-net-pci,ctrl_guest_offloads=off");
    machine.serves_and_connects("--transport xdp", "generic mode");
    machine.is_as_it_was();
}

#[test]
#[ignore = "make test-drivers"]
fn e1000e() {
    passes_everything(&Machine::boot("--nic e1000e"), "generic mode");
}

#[test]
#[ignore = "make test-drivers"]
fn igb_with_zero_copy() {
    let machine = Machine::boot("--from backports --nic igb --cpus 2");
    passes_everything(&machine, "native mode, zero-copy");
    machine.serves_two_threads();
    // More buffers than a TCP window needs.
    machine.sh("ethtool -G eth0 rx 4096");
    machine.a_stopped_xdp_cuts_nothing_off();
}

#[test]
#[ignore = "make test-drivers"]
fn vmxnet3_gets_its_lro_back() {
    let machine = Machine::boot("--offloads on --nic vmxnet3");
    assert!(machine.sh("ethtool -k eth0").contains("large-receive-offload: on"));
    machine.serves_and_connects("--transport xdp", "over xdp");
    machine.is_as_it_was();
}

#[test]
#[ignore = "make test-drivers"]
fn dpdk_on_virtio_net() {
    let machine = Machine::boot("--offloads on");
    machine.serves_and_connects(&machine.give_to_dpdk(), "net_virtio driver");
}

#[test]
#[ignore = "make test-drivers"]
fn dpdk_on_e1000e() {
    let machine = Machine::boot("--nic e1000e");
    machine.serves_and_connects(&machine.give_to_dpdk(), "net_e1000_em driver");
}
