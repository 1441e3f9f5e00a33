//! Allocations and resident memory, each measured in a process of its own.
//!
//! `LAB_FULL=1` makes all 10,000 connections move 1 MiB each way.

#[path = "../common/mod.rs"]
mod common;

mod allocation;
mod many;
mod resident;
