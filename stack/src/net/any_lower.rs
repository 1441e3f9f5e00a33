//! A lower layer of whichever kind, without a virtual call.

use super::AnyStream;
use crate::iwarp::lower::{Framing, Greeting, Input, LowerLayer, Verdict};
use crate::iwarp::mpa::MpaLayer;
use crate::iwarp::sctp::SctpLayer;
use crate::iwarp::wire::startup::StartupError;
use crate::stream::{StreamStatus, TcpTraits};

pub(crate) enum AnyLower<'a> {
    Mpa(MpaLayer<'a, AnyStream<'a>>),
    Sctp(SctpLayer<'a>),
}

macro_rules! forward {
    ($(fn $name:ident $(<$generic:ident>)? ($this:ident: $receiver:ty $(, $argument:ident: $kind:ty)*) $(-> $result:ty)?;)*) => {$(
        #[inline]
        fn $name $(<$generic>)? ($this: $receiver $(, $argument: $kind)*) $(-> $result)? {
            match $this {
                Self::Mpa(lower) => lower.$name($($argument),*),
                Self::Sctp(lower) => aside(move || lower.$name($($argument),*)),
            }
        }
    )*};
}

/// Keeps SCTP's code out of MPA's loops. SCTP makes a system call for each segment anyway.
#[cold]
#[inline(never)]
fn aside<T>(call: impl FnOnce() -> T) -> T {
    call()
}

impl LowerLayer for AnyLower<'_> {
    forward! {
        fn status(self: &Self) -> StreamStatus;
        fn greet(self: &mut Self, greeting: &Greeting) -> bool;
        fn take_greeting(self: &mut Self) -> Result<Option<Greeting>, StartupError>;
        fn framing(self: &Self) -> Framing;
        fn segment_limit(self: &Self, wanted: usize) -> usize;
        fn send<E>(self: &mut Self, len: usize, fill: impl FnOnce(&mut [u8]) -> Result<(), E>) -> Result<bool, E>;
        fn receive(self: &mut Self, on_segment: impl FnMut(&[u8]) -> Verdict) -> Input;
        fn discard(self: &mut Self) -> Input;
        fn peer_closed(self: &Self) -> bool;
        fn shutdown(self: &mut Self);
        fn request_ack(self: &mut Self) -> u64;
        fn acknowledged(self: &mut Self) -> u64;
        fn tcp_traits(self: &Self) -> TcpTraits;
        fn backlog(self: &Self) -> usize;
        fn is_drained(self: &Self) -> bool;
    }
}
