//! RDMA on any Ethernet port.

#[allow(dead_code)]
mod memory;
mod stream;
#[allow(dead_code)]
mod toe;
