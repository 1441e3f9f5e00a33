//! A byte stream or a lower layer of whichever transport, without a virtual call.

use super::kernel::KernelIo;
use super::shm::ShmLayer;
use crate::iwarp::lower::{Framing, Input, LowerLayer, Segment, StartupFrame, Verdict};
use crate::iwarp::mpa::MpaLayer;
use crate::iwarp::sctp::SctpLayer;
use crate::iwarp::wire::startup::StartupError;
use crate::memory::Loan;
use crate::memory::sums::RunningCrc;
use crate::stream::{ByteStream, LentRecords, StreamStatus, TcpTraits};
use crate::tcp;

pub(crate) enum AnyStream<'a> {
    Kernel(KernelIo<'a>),
    Bypass(tcp::Stream<'a>),
}

pub(crate) enum AnyLower<'a> {
    Mpa(MpaLayer<'a, AnyStream<'a>>),
    Shm(&'a mut ShmLayer),
    Sctp(SctpLayer<'a>),
}

/// Each function calls that of its variant, through the function that is named for it.
macro_rules! forward {
    ($variants:tt $(fn $name:ident $(<$generic:ident>)? ($this:ident: $receiver:ty $(, $argument:ident: $kind:ty)*) $(-> $result:ty)?;)*) => {$(
        #[inline(always)]
        fn $name $(<$generic>)? ($this: $receiver $(, $argument: $kind)*) $(-> $result)? {
            forward!(@match $this, $variants, $name($($argument),*))
        }
    )*};
    (@match $this:ident, [$($variant:ident via $via:ident),*], $name:ident $arguments:tt) => {
        match $this {
            $(Self::$variant(inner) => $via(move || inner.$name $arguments),)*
        }
    };
}

#[inline(always)]
fn inline<T>(call: impl FnOnce() -> T) -> T {
    call()
}

/// Keeps SCTP's code out of MPA's loops. SCTP makes a system call for each segment anyway.
#[cold]
#[inline(never)]
fn aside<T>(call: impl FnOnce() -> T) -> T {
    call()
}

impl LowerLayer for AnyLower<'_> {
    forward! {
        [Mpa via inline, Shm via inline, Sctp via aside]
        fn status(self: &Self) -> StreamStatus;
        fn send_startup(self: &mut Self, startup: &StartupFrame) -> bool;
        fn take_startup(self: &mut Self) -> Result<Option<StartupFrame>, StartupError>;
        fn framing(self: &Self) -> Framing;
        fn segment_limit(self: &Self, wanted: usize) -> usize;
        fn send<E>(self: &mut Self, len: usize, fill: impl FnOnce(&mut [u8], &mut RunningCrc) -> Result<(), E>) -> Result<bool, E>;
        fn receive(self: &mut Self, on_segment: impl FnMut(Segment<'_>) -> Verdict) -> Input;
        fn loan_room(self: &Self, len: usize) -> usize;
        fn borrow(self: &mut Self, header: &[u8], piece_len: usize, loan: Loan);
        fn return_loans(self: &mut Self);
        fn discard(self: &mut Self) -> Input;
        fn peer_closed(self: &Self) -> bool;
        fn shutdown(self: &mut Self);
        fn request_ack(self: &mut Self) -> u64;
        fn hurry_only_requested_acks(self: &mut Self);
        fn expect_prompt_acks(self: &mut Self);
        fn trust_the_kernel(self: &mut Self);
        fn acknowledged(self: &mut Self) -> u64;
        fn tcp_traits(self: &Self) -> TcpTraits;
        fn backlog(self: &Self) -> usize;
        fn is_drained(self: &Self) -> bool;
    }
}

impl ByteStream for AnyStream<'_> {
    forward! {
        [Kernel via inline, Bypass via inline]
        fn status(self: &Self) -> StreamStatus;
        fn segment_size(self: &Self) -> usize;
        fn segment_room(self: &Self) -> usize;
        fn reserve(self: &mut Self, len: usize) -> Option<&mut [u8]>;
        fn commit(self: &mut Self, len: usize);
        fn write(self: &mut Self, bytes: &[u8]) -> usize;
        fn received(self: &mut Self) -> &[u8];
        fn loan_room(self: &Self) -> usize;
        fn borrow(self: &mut Self, records: LentRecords);
        fn return_loans(self: &mut Self);
        fn has_checked_crc(self: &Self) -> bool;
        fn consume(self: &mut Self, len: usize);
        fn peer_closed(self: &Self) -> bool;
        fn shutdown(self: &mut Self);
        fn request_ack(self: &mut Self) -> u64;
        fn hurry_only_requested_acks(self: &mut Self);
        fn expect_prompt_acks(self: &mut Self);
        fn trust_the_kernel(self: &mut Self);
        fn acknowledged(self: &mut Self) -> u64;
        fn tcp_traits(self: &Self) -> TcpTraits;
        fn backlog(self: &Self) -> usize;
        fn is_drained(self: &Self) -> bool;
    }
}
