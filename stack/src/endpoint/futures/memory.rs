//! The kinds of memory that a connection takes, and gives back as they came.

use bytes::{Bytes, BytesMut};

use crate::{Buffer, Buffers, MappedFile, ScatterList, Span};

/// Local memory for an operation of a [`Connection`](crate::Connection), which returns it at the end.
///
/// A [`Buffer`], `Vec<u8>`, `String`, [`Bytes`], [`BytesMut`] or [`MappedFile`] is used where it lies. A
/// [`Span`] names registered memory of this end. An array, a slice or a `&str` is copied, since a future
/// can be dropped while its work goes on.
///
/// Only this crate implements it.
pub trait Memory: Sized {
    #[doc(hidden)]
    type Kept;

    #[doc(hidden)]
    fn lend(self) -> (ScatterList, Self::Kept);

    #[doc(hidden)]
    fn restore(kept: Self::Kept, buffers: Buffers) -> Self;
}

macro_rules! moved {
    ($($kind:ty),*) => {$(
        impl Memory for $kind {
            type Kept = ();

            #[inline]
            fn lend(self) -> (ScatterList, ()) {
                (self.into(), ())
            }

            #[inline]
            fn restore((): (), mut buffers: Buffers) -> Self {
                buffers.next().unwrap_or_default().into()
            }
        }
    )*};
}

macro_rules! kept {
    ($($kind:ty => $lend:expr),*) => {$(
        impl Memory for $kind {
            type Kept = Self;

            fn lend(self) -> (ScatterList, Self) {
                ($lend(&self), self)
            }

            fn restore(kept: Self, _: Buffers) -> Self {
                kept
            }
        }
    )*};
}

/// Read-only, since what was read into it would be thrown away.
fn copy_of(bytes: &impl AsRef<[u8]>) -> ScatterList {
    Buffer::from(bytes.as_ref()).read_only().into()
}

moved!(Buffer, Vec<u8>, Bytes, BytesMut);
kept!(
    MappedFile => |file: &MappedFile| file.clone().into(),
    &MappedFile => |file: &&MappedFile| (*file).clone().into(),
    Span => |span: &Span| (*span).into(),
    &[u8] => copy_of,
    &Vec<u8> => copy_of,
    &str => copy_of,
    &String => copy_of
);

impl<const N: usize> Memory for &[u8; N] {
    type Kept = Self;

    fn lend(self) -> (ScatterList, Self) {
        (copy_of(self), self)
    }

    fn restore(kept: Self, _: Buffers) -> Self {
        kept
    }
}

impl<const N: usize> Memory for [u8; N] {
    type Kept = ();

    fn lend(self) -> (ScatterList, ()) {
        self.to_vec().lend()
    }

    fn restore((): (), mut buffers: Buffers) -> Self {
        *buffers.next().unwrap_or_default().first_chunk().expect("it comes back as long as it went")
    }
}

impl Memory for String {
    type Kept = ();

    fn lend(self) -> (ScatterList, ()) {
        (Buffer::from(self.into_bytes()).read_only().into(), ())
    }

    fn restore((): (), buffers: Buffers) -> Self {
        Self::from_utf8(Vec::restore((), buffers)).expect("nothing is written to read-only memory")
    }
}
