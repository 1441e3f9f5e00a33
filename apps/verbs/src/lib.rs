//! A stand-in for libibverbs and librdmacm: one shared object that shows one RDMA device.
//!
//! An exported function takes C's pointers as references or as `Handle`s, so its signature
//! states what the manual page demands of the caller. Each layer uses only those below it:
//!
//! | Layer | Holds |
//! |---|---|
//! | `exports`, `exit`, `interposed` | The symbols, and what takes the place of the C library's |
//! | `sysfs`, `fabric`, `open_mpi` | What programs are shown beside the calls |
//! | `cm` | The calls of librdmacm |
//! | `ibv` | The calls of libibverbs |
//! | `runtime` | The endpoint, and the thread that takes its events |
//! | `connection` | What those events do to the objects |
//! | `objects` | What the program holds |
//! | `faults`, `check` | When a fault is due, and what counts as misuse |
//! | `mappings`, `descriptors` | What keeps our memory and descriptors safe from the program |
//! | `abi` | Errors, handles and event queues in C's conventions |
//!
//! Locks are taken in this order: the registry, an object's own, the engine's, a queue of events.

#![allow(unsafe_code)]

#[macro_use]
mod jump;

mod abi;
mod addresses;
mod check;
mod cm;
mod connection;
mod descriptors;
mod exit;
mod exports;
mod fabric;
mod faults;
mod ibv;
mod interposed;
mod log;
mod mappings;
mod names;
mod objects;
mod open_mpi;
mod process;
mod rates;
mod report;
mod runtime;
mod settings;
mod sysfs;
mod timing;

/// The structures and constants of the system's headers.
#[allow(clippy::all, clippy::undocumented_unsafe_blocks, nonstandard_style, unused)]
#[allow(unsafe_op_in_unsafe_fn)]
mod sys {
    include!(concat!(env!("OUT_DIR"), "/layouts.rs"));
}
