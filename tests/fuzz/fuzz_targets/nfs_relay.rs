//! RPC-over-RDMA from a client, and records from a server, into the NFS gateway.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| placewire_nfs::fuzz::run(data));
