//! A byte stream of whichever transport, without a virtual call.

use super::kernel::KernelStream;
use crate::stream::{ByteStream, StreamStatus, TcpTraits};
use crate::tcp;

pub(crate) enum AnyStream<'a> {
    Kernel(&'a mut KernelStream),
    Bypass(tcp::Stream<'a>),
}

macro_rules! forward {
    ($(fn $name:ident($($this:ident: $receiver:ty)? $(, $argument:ident: $kind:ty)*) $(-> $result:ty)?;)*) => {$(
        #[inline(always)]
        fn $name($($this: $receiver)? $(, $argument: $kind)*) $(-> $result)? {
            match $($this)? {
                Self::Kernel(stream) => stream.$name($($argument),*),
                Self::Bypass(stream) => stream.$name($($argument),*),
            }
        }
    )*};
}

impl ByteStream for AnyStream<'_> {
    forward! {
        fn status(self: &Self) -> StreamStatus;
        fn segment_size(self: &Self) -> usize;
        fn segment_room(self: &Self) -> usize;
        fn reserve(self: &mut Self, len: usize) -> Option<&mut [u8]>;
        fn commit(self: &mut Self, len: usize);
        fn write(self: &mut Self, bytes: &[u8]) -> usize;
        fn received(self: &mut Self) -> &[u8];
        fn consume(self: &mut Self, len: usize);
        fn peer_closed(self: &Self) -> bool;
        fn shutdown(self: &mut Self);
        fn request_ack(self: &mut Self) -> u64;
        fn acknowledged(self: &mut Self) -> u64;
        fn tcp_traits(self: &Self) -> TcpTraits;
        fn backlog(self: &Self) -> usize;
        fn is_drained(self: &Self) -> bool;
    }
}
