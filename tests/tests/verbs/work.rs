//! The cases of programs/work.c: when work takes effect, and what a queue pair allows.

use lab::{Host, Output};

use crate::rig::*;

#[track_caller]
fn case(name: &str) -> Output {
    run(&Host::new(), "kernel").arg(compile("cc", "work", "-lrdmacm -libverbs")).arg(name).succeed()
}

#[test]
fn a_queue_pair_allows_only_what_its_access_flags_say() {
    case("access_flags");
}

#[test]
fn a_queue_pair_from_rdma_cm_allows_all_until_it_is_told_otherwise() {
    case("access_flags_with_cm");
}

#[test]
fn without_rdma_cm_a_write_with_immediate_data_completes_only_once_it_is_placed() {
    assert_moved(&case("placed_immediate"), "kernel", 40 << 20);
}

#[test]
fn the_last_word_of_a_write_arrives_whole_and_last() {
    let _turn = alone();
    case("last_word");
}

#[test]
fn a_write_that_is_refused_never_goes() {
    case("refused_write");
}

#[test]
fn a_window_is_bound_after_the_invalidation_that_was_posted_before() {
    case("invalidate_then_bind");
}

#[test]
fn a_send_that_waits_for_a_receive_holds_up_no_read() {
    case("early_send");
}

#[test]
fn a_send_waits_for_its_receive_after_its_sender_has_disconnected() {
    case("late_receive");
    case("late_shared_receive");
}
