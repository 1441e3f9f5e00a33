//! The cases of programs/memory.c: memory that cannot be registered, or changes while it is.

use lab::{Command, Host};

use crate::rig::*;

fn program() -> Command {
    run(&Host::new(), "kernel").arg(compile("cc", "memory", "-lrdmacm -libverbs"))
}

#[track_caller]
fn case(name: &str) {
    let output = program().arg(name).succeed();
    assert!(!output.stderr.contains("userfaultfd"), "{output}");
}

/// For the cases that need no userfaultfd.
#[track_caller]
fn case_on_any_kernel(name: &str) {
    case(name);
    let output = program().args([name, "old-kernel"]).succeed();
    assert!(output.stderr.contains("warning: cannot use userfaultfd"), "{output}");
}

#[test]
fn memory_that_linux_could_not_pin_is_refused() {
    case_on_any_kernel("unpinnable");
}

#[test]
fn memory_past_the_end_of_its_file_is_refused() {
    case_on_any_kernel("past_the_end");
}

#[test]
fn a_region_loses_the_pages_that_are_unmapped_and_keeps_the_rest() {
    case_on_any_kernel("unmapped");
}

#[test]
fn no_access_reaches_what_has_taken_the_place_of_a_region() {
    for name in ["mapped_over", "remapped", "discarded", "attached_over"] {
        case_on_any_kernel(name);
    }
}

#[test]
fn a_write_that_is_under_way_misses_a_later_mapping() {
    case_on_any_kernel("mid_write");
}

#[test]
fn an_access_to_protected_memory_fails_and_kills_nobody() {
    case_on_any_kernel("protected");
}

#[test]
fn an_access_to_a_truncated_file_fails_and_kills_nobody() {
    case_on_any_kernel("truncated");
}

#[test]
fn a_detached_segment_keeps_its_pages_or_fails() {
    case_on_any_kernel("detached");
}

#[test]
fn unmappings_that_pass_no_library_call_are_seen() {
    case("bare_calls");
    case("freed");
    case_on_any_kernel("freed_and_allocated");
}

#[test]
fn a_new_region_does_not_suffer_for_the_last_at_its_address() {
    case("reused_addresses");
}

#[test]
fn a_program_keeps_its_own_faults_and_meets_none_of_ours() {
    case("own_handlers");
}

#[test]
fn a_program_may_watch_its_regions_with_its_own_userfaultfd() {
    case("own_userfaultfd");
}

#[test]
fn a_forked_child_watches_its_own_memory() {
    case("forked");
}

/// Registration caches write up to 24 bytes over the start of each.
#[test]
fn the_calls_that_mpi_libraries_hook_have_room_for_the_hook() {
    let nm = Host::new().command("nm").words("--dynamic --defined-only --print-size --radix=d");
    let symbols = nm.arg(lab::built("libplacewire_verbs.so")).succeed().stdout;
    for call in ["mmap", "mmap64", "munmap", "mremap", "madvise", "shmat", "shmdt"] {
        let line = symbols.lines().find(|line| line.ends_with(&format!(" {call}"))).expect(call);
        let size: usize = line.split(' ').nth(1).unwrap().parse().unwrap();
        assert!(size >= 24, "{line}");
    }
}
