//! Calls, reordering and forged chunks into both ends of an SCTP association.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| placewire::internals::fuzz_sctp(data));
