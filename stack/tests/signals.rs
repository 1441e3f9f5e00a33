//! The threads of an endpoint and the program's signals. It looks at every thread, so it needs a
//! process to itself.

use std::fs;

use placewire::Endpoint;

/// The `SigBlk` of the background thread, once that has its name.
fn blocked_in_the_background() -> Option<u64> {
    let tasks = fs::read_dir("/proc/self/task").unwrap();
    let mut all =
        tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("status")).ok());
    let status = all.find(|status| status.starts_with("Name:\tplacewire\n"))?;
    u64::from_str_radix(status.lines().find_map(|line| line.strip_prefix("SigBlk:\t"))?, 16).ok()
}

#[test]
fn the_background_thread_takes_no_signal_but_that_of_its_own_faults() {
    let _endpoint = Endpoint::new().unwrap();
    lab::wait_until("the background thread", || blocked_in_the_background().is_some());
    let blocked = blocked_in_the_background().unwrap();
    let signals = (1..32).chain(libc::SIGRTMIN()..=libc::SIGRTMAX());
    let taken: Vec<_> = signals.filter(|signal| blocked >> (signal - 1) & 1 == 0).collect();
    assert_eq!(taken, [libc::SIGBUS, libc::SIGKILL, libc::SIGSTOP]);
}
