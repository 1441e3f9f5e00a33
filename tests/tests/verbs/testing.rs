//! `run --fault` and `run --check`, on the cases of programs/testing.c and on Debian's programs.

use lab::{Host, Output, assert_one_sentence, placewire};

use crate::rig::*;

fn case(options: &str, name: &str) -> Output {
    let program = compile("cc", "testing", "-lrdmacm -libverbs");
    run_with(&Host::new(), &placewire(), options).arg(program).arg(name).output()
}

#[track_caller]
fn printed(options: &str, name: &str) -> String {
    case(options, name).success().stdout
}

#[test]
fn a_message_fails_as_was_asked() {
    for (fault, outcome) in [
        ("disconnect@7", "7: transport retry counter exceeded\n"),
        ("send-error=rem_access_err@3", "3: remote access error\n"),
        ("receive-error=loc_len_err@5", "5: local length error\n"),
        ("disconnect@201", ""),
    ] {
        let output = case(&format!("--fault {fault}"), "sends").success();
        assert_eq!(output.stdout, outcome);
        assert_eq!(output.stderr.contains("placewire: fault: "), !outcome.is_empty(), "{output}");
    }
}

#[test]
fn a_seed_repeats_its_faults() {
    for (fault, name) in [("register@20%", "registrations"), ("disconnect@5%", "sends")] {
        let with = |seed: u32| printed(&format!("--fault {fault} --seed {seed}"), name);
        let first = with(1);
        assert!(
            !first.is_empty() && with(1) == first && (2..5).any(|seed| with(seed) != first),
            "{first}"
        );
    }
}

#[test]
fn a_registration_fails_and_later_ones_work() {
    assert_eq!(
        printed("--fault register@2,register@9", "registrations"),
        "2: Cannot allocate memory\n9: Cannot allocate memory\n"
    );
}

#[test]
fn a_late_completion_is_announced_late() {
    assert!(printed("--fault late=400ms", "lateness").trim().parse::<u32>().unwrap() >= 400);
}

#[test]
fn the_port_goes_down_and_comes_back() {
    printed("--fault port-down=300ms@2", "outage");
}

#[test]
fn a_completion_has_the_time_of_its_arrival() {
    printed("", "timestamps");
}

#[test]
fn a_wrong_fault_is_named_before_the_program_starts() {
    let output = run_with(&Host::new(), &placewire(), "--fault disconnect=5").arg("true").output();
    assert_one_sentence(&output, 2, "disconnect@10");
}

#[test]
fn each_misuse_is_reported_in_one_line_and_fails_the_run() {
    for (name, report) in [
        ("changed_buffer", "ibv_post_send: the buffer of wr_id 0"),
        ("deregistered_source", "ibv_dereg_mr: work of the send queue"),
        ("deregistered_receive", "ibv_dereg_mr: a receive"),
        ("late_receive", "ibv_post_recv: a Send found no receive"),
        ("small_queue", "ibv_poll_cq: a completion queue of 2 entries is too small"),
        ("leak", "exit: testing has left objects behind, and lacks ibv_destroy_qp for 1, "),
    ] {
        let output = case("--check", name);
        let lines = Vec::from_iter(
            output.stderr.lines().filter_map(|it| it.strip_prefix("placewire: check: ")),
        );
        assert!(output.code == 3 && lines.len() == 1 && lines[0].starts_with(report), "{output}");
        assert!(!case("", name).success().stderr.contains("check:"));
    }
}

#[test]
fn a_correct_program_draws_no_report() {
    printed("--check", "sends");
    printed("--check", "answered_buffer");
    printed("--check", "bound_buffer");
    printed("--check --as roce", "late_receive");
    for (port, server, client) in [
        (7174, "rping -s -V -C 50 -a 192.0.2.2", "rping -c -V -C 50 -a 192.0.2.2"),
        (18515, "ibv_rc_pingpong -g 0 -c -n 200", "ibv_rc_pingpong -g 0 -c -n 200 192.0.2.2"),
        (18515, "ibv_ud_pingpong -g 0 -c -n 200", "ibv_ud_pingpong -g 0 -c -n 200 192.0.2.2"),
        (18515, "ib_write_bw -F -x 0 -n 200", "ib_write_bw -F -x 0 -n 200 192.0.2.2"),
        (7471, "ucmatose -c 4", "ucmatose -c 4 -s 192.0.2.2"),
    ] {
        let (_turn, net) = (alone(), pair());
        let server = run_with(&net.b, &placewire(), "--check").words(server).spawn();
        wait_for_port(&net.b, &server, port);
        finish(server, run_with(&net.a, &placewire(), "--check").words(client));
    }
}
