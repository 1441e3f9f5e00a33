//! Frames, calls and time into our TCP.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| placewire::internals::fuzz_tcp(data));
