//! The fixed limits. Those that can be set are on [`EndpointBuilder`](crate::EndpointBuilder).

/// The longest message, in bytes (RFC 5041 §5.2).
pub const MAX_MESSAGE: usize = u32::MAX as usize;

/// The most pieces in one [`ScatterList`](crate::ScatterList).
pub const MAX_PIECES: usize = 32;

/// The most private data at MPA revision 1, in bytes (RFC 5044 §7.1.1).
pub const MAX_PRIVATE_DATA: usize = 512;

/// The most private data at MPA revision 2, which takes 4 bytes for itself (RFC 6581 §9).
pub const MAX_ENHANCED_PRIVATE_DATA: usize = MAX_PRIVATE_DATA - 4;

/// The most Reads and atomics in flight in each direction of a connection: IRD and ORD.
pub const MAX_READ_DEPTH: u16 = 1024;

/// The deepest send, receive or shared receive queue.
pub const MAX_QUEUE_DEPTH: usize = 1 << 20;

/// The deepest completion queue.
pub const MAX_COMPLETIONS: usize = 1 << 24;

/// The most [engines](crate::EndpointBuilder::engines) of one endpoint.
pub const MAX_ENGINES: usize = 64;
const _: () = assert!(MAX_ENGINES <= placewire_nic::MOST_ENGINES);
