//! A stand-in for libibverbs and librdmacm: one shared object that shows one iWARP device.
//!
//! An exported function takes C's pointers as references or as `object::Handle`s, so its
//! signature states what the manual page demands of the caller. `call` turns its result into
//! C's conventions, and `exports` gives it its symbol.
//!
//! Locks are taken in this order: the registry, an object's own, the engine's, a queue of events.

#![allow(unsafe_code)]

#[macro_use]
mod jump;

mod addresses;
mod asynchronous;
mod call;
mod cm;
mod completions;
mod descriptors;
mod device;
mod direct;
mod events;
mod exit;
mod exports;
mod interposed;
mod last_thread;
mod mappings;
mod memory;
mod names;
mod object;
mod open_mpi;
mod per_process;
mod posting;
mod queue_pair;
mod report;
mod runtime;
mod settings;
mod shared_receives;
mod status;

/// The structures and constants of the system's headers.
#[allow(clippy::all, clippy::undocumented_unsafe_blocks, nonstandard_style, unused)]
#[allow(unsafe_op_in_unsafe_fn)]
mod sys {
    include!(concat!(env!("OUT_DIR"), "/layouts.rs"));
}
