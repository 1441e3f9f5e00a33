//! The kernel's TCP and MPTCP.

mod ack_timers;
mod acks;
mod batch;
pub(super) mod mptcp;
mod socket;
mod stream;

pub(super) use ack_timers::AckTimers;
pub(super) use batch::Batch;
pub(super) use socket::{
    Socket, bound_address, bound_socket, drop_input, keep_alive, new_socket, set_traffic_class,
};
pub(super) use stream::{KernelIo, KernelStream};
