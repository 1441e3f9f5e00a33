//! The library on veth links, judged by the kernel's TCP and by tshark.
//!
//! `LAB_FULL=1` makes every stream test move 1 GiB each way.

#[path = "../common/mod.rs"]
mod common;

mod changes;
mod decoding;
mod ecn;
mod engines;
mod failures;
mod futures;
mod large_frames;
mod links;
mod packet;
mod port_mapper;
mod progress;
mod sizes;
mod streams;
