//! Programs that fork, exit without closing, close too much, or are killed.

use lab::{Command, Host, Pair, Process, Signal};

use crate::rig::*;

fn start(host: &Host, transport: &str, role: &str) -> Command {
    let program = compile("cc", "lifetime", "-lrdmacm -libverbs");
    run(host, transport).arg(program).args([role, "192.0.2.2"])
}

fn receiver(net: &Pair, transport: &str) -> Process {
    let receiver = start(&net.b, transport, "receive").spawn();
    wait_for_port(&net.b, &receiver, 7471);
    receiver
}

#[test]
fn what_has_completed_arrives_after_an_exit_with_nothing_closed() {
    let _turn = alone();
    for transport in ["xdp", "kernel"] {
        for role in ["exit", "_exit", "_Exit", "quick_exit", "pthread_exit", "fork"] {
            let net = pair();
            let ends = finish(receiver(&net, transport), start(&net.a, transport, role));
            assert!(ends[0].stdout.contains("disconnected after 8"), "{role}: {}", ends[0]);
            ends.iter().for_each(|end| assert_moved(end, transport, 8 << 20));
        }
    }
}

#[test]
fn the_peer_of_a_killed_program_is_told_even_if_its_child_lives_on() {
    let _turn = alone();
    for (transport, role) in [("xdp", "linger"), ("xdp", "orphan"), ("kernel", "orphan")] {
        let net = pair();
        let receiver = receiver(&net, transport);
        let sender = start(&net.a, transport, role).spawn();
        sender.wait_for_line("waiting");
        receiver.wait_for_line("got 8");
        sender.signal(Signal::KILL);
        let receiver = receiver.wait().success();
        assert!(receiver.stdout.contains("disconnected after 8"), "{role}: {receiver}");
        assert_moved(&receiver, transport, 8 << 20);
    }
}

#[test]
fn a_program_that_closes_all_descriptors_keeps_its_connection_and_its_files() {
    let (_turn, program) = (alone(), compile("cc", "closing", "-lrdmacm -libverbs"));
    let ways = ["closefrom", "close_range", "syscall", "loop", "dup2"].map(|way| ("kernel", way));
    for (transport, way) in ways.into_iter().chain([("xdp", "closefrom"), ("auto", "closefrom")]) {
        let net = pair();
        let sender = run(&net.a, transport).arg(&program).args([way, "192.0.2.2"]);
        let [receiver, _] = finish(receiver(&net, transport), sender);
        assert!(receiver.stdout.contains("disconnected after 8"), "{way}: {receiver}");
    }
}
