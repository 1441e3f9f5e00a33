//! Calls at both ends of a pair of rings, and scribbling anywhere in their memory.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| placewire::internals::fuzz_shm(data));
