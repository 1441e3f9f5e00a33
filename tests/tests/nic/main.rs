//! The ports and the host's routes, against the kernel.

mod allocation;
mod capture;
mod dpdk;
mod frames;
mod rig;
mod routes;
mod xdp_data;
mod xdp_lending;
mod xdp_life;
mod xdp_steering;
