//! FPDUs into a running connection, among the calls of its own program.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| placewire_fuzz::stream::run(data));
