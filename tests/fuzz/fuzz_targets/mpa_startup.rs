//! MPA Requests into a responder, and Replies into an initiator.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| placewire_fuzz::startup::run(data));
