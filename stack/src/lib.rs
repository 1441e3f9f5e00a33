//! RDMA on any Ethernet port.

mod stream;
