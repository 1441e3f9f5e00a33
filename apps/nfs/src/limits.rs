//! What bounds the gateway's memory.

pub(crate) const MAX_CLIENTS: usize = 512;

/// So that one host cannot keep the others out. A Linux mount has up to 16.
pub(crate) const MAX_CLIENTS_PER_HOST: usize = 128;

/// The calls that one client may have unanswered (RFC 8166 §3.3.1).
pub(crate) const CREDITS: usize = 64;

/// The unanswered calls at which a client is cut off. Linux takes a credit back when the calling
/// process is killed, though the server may still have the call.
pub(crate) const MAX_CALLS: usize = 2 * CREDITS;

/// The callbacks that one client is asked to take at once (RFC 8167 §4.1).
pub(crate) const REVERSE_CREDITS: usize = 8;

/// The callbacks that wait for such a credit.
pub(crate) const MAX_WAITING_CALLBACKS: usize = 64;

/// The longest Send in either direction. Linux uses the same.
pub(crate) const INLINE: usize = 4096;

/// The longest RPC message: twice the greatest `rsize` and `wsize` of the Linux client.
pub(crate) const MAX_MESSAGE: usize = 2 << 20;

/// The longest call for a shared connection. A SYMLINK to a path of 4 KiB fits.
pub(crate) const MAX_SHARED_CALL: usize = 8192;

/// The segments of one header: four chunks of sixteen (RFC 8267 §6.4.2).
pub(crate) const MAX_SEGMENTS: usize = 64;

pub(crate) const MAX_WRITE_CHUNKS: usize = 16;

/// While this many bytes are on their way in one direction, no further message starts.
pub(crate) const BACKLOG: usize = 4 << 20;

/// Only errors add to a full backlog. Whoever lets them pile up to this is cut off.
pub(crate) const MAX_BACKLOG: usize = BACKLOG + 2 * MAX_MESSAGE;

/// What a buffer counts for in a backlog beyond its bytes, so that small ones are bounded too.
pub(crate) const BUFFER_OVERHEAD: usize = 256;
/// How many buffers a busy client keeps for its next calls.
pub(crate) const MOST_SPARE: usize = 2;
