//! The engine on the simulated network, in virtual time.

mod goodput;
mod rig;
mod sweep;
