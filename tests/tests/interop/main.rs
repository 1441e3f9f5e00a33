//! Linux siw as the peer, running Debian's own programs. A boot is costly, so each test is long.

#[path = "../common/mod.rs"]
mod common;

mod library;
mod port_mapper;
mod program;
mod rping;
mod siw;
