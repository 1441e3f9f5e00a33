//! The local memory of one piece of work.

use std::ops::Range;

use bytes::{Bytes, BytesMut};
use smallvec::SmallVec;

use super::access::READ_ONLY;
use super::sums::RunningCrc;
use super::{
    Access, Buffer, BufferStack, CopyOnly, Denied, Loan, MappedFile, RESIDENT_FOR_A_TURN,
    RegionTable, Scope, Span, Unmapped,
};
use crate::limits::{MAX_MESSAGE, MAX_PIECES};
use crate::{Error, ErrorKind, Result};

/// The local memory of one message: [`Buffer`]s, [`Span`]s of local regions, or both, in order.
///
/// A buffer, a span, a `Vec<u8>`, [`Bytes`], [`BytesMut`], a [`MappedFile`], an array of any of those, or
/// `()` for no bytes, converts to one. All but spans and files come back as buffers. Up to four pieces
/// need no allocation.
#[derive(Debug, Default)]
pub struct ScatterList {
    pieces: SmallVec<[Piece; 4]>,
    len: u64,
    /// [`ScatterList::check`] has found a piece of a mapped file.
    has_file: bool,
}

#[derive(Debug)]
enum Piece {
    Owned(Buffer),
    /// Looked up at each use, so that deregistering takes effect at once (RFC 5042 §6.2.2).
    Registered(Span),
}

impl Piece {
    #[inline]
    fn len(&self) -> u64 {
        match self {
            Self::Owned(buffer) => buffer.size() as u64,
            Self::Registered(span) => span.len,
        }
    }

    /// The buffer that holds the piece, and where the piece starts in it.
    #[inline(always)]
    fn locate<'a>(
        &'a mut self,
        regions: &'a mut RegionTable,
        scope: Scope,
        rights: Access,
    ) -> Result<(&'a mut Buffer, usize)> {
        match self {
            Self::Owned(buffer) if rights != Access::NONE && buffer.is_read_only() => {
                Err(READ_ONLY)
            }
            Self::Owned(buffer) => Ok((buffer, 0)),
            Self::Registered(span) => {
                regions.locate(scope, *span, rights).map_err(|denied| unusable(*span, denied))
            }
        }
    }
}

#[cold]
fn unusable(Span { stag, offset, len }: Span, denied: Denied) -> Error {
    let text = format!("cannot use {len} bytes at {offset:#x}: local STag {stag:#x} {denied}");
    Error::new(ErrorKind::LocalProtection, text)
}

#[cold]
fn unmapped(_: Unmapped) -> Error {
    let text = "the work's memory was unmapped or protected after it was registered, or its file has failed";
    Error::fixed(ErrorKind::LocalProtection, text)
}

impl ScatterList {
    /// Appends more memory.
    #[inline]
    pub fn push(&mut self, more: impl Into<ScatterList>) {
        let more = more.into();
        self.len = self.len.saturating_add(more.len);
        self.pieces.extend(more.pieces);
    }

    #[inline]
    fn of(piece: Piece) -> Self {
        let mut list = Self { len: piece.len(), pieces: SmallVec::new(), has_file: false };
        list.pieces.push(piece);
        list
    }

    /// Within `u32` once [`ScatterList::check`] has passed.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len as usize
    }

    /// The checks of posting.
    #[inline(always)]
    pub(crate) fn check(
        &mut self,
        regions: &mut RegionTable,
        scope: Scope,
        rights: Access,
    ) -> Result<()> {
        let beyond = |text: String| Err(Error::new(ErrorKind::LimitReached, text));
        if self.pieces.len() > MAX_PIECES {
            let count = self.pieces.len();
            return beyond(format!("the work has {count} pieces, and the limit is {MAX_PIECES}"));
        }
        if self.len > MAX_MESSAGE as u64 {
            let len = self.len;
            return beyond(format!("the message has {len} bytes, and the limit is {MAX_MESSAGE}"));
        }
        let mut pieces = self.pieces.iter_mut().filter(|piece| piece.len() > 0);
        pieces.try_for_each(|piece| {
            self.has_file |= piece.locate(regions, scope, rights)?.0.is_file();
            Ok(())
        })
    }

    #[inline]
    pub(crate) fn has_file(&self) -> bool {
        self.has_file
    }

    /// Whether sending from `offset` on would wait for a disk. If so, the pages are being loaded.
    #[cold]
    pub(crate) fn awaits_pages(
        &mut self,
        regions: &mut RegionTable,
        scope: Scope,
        offset: usize,
    ) -> bool {
        let mut awaits = false;
        // A piece that is gone fails when its turn comes.
        let _ = self.walk(offset, self.len().saturating_sub(offset), |piece, within, range| {
            if range.start < RESIDENT_FOR_A_TURN {
                let (buffer, start) = piece.locate(regions, scope, Access::NONE)?;
                awaits |= buffer.awaits_pages(start + within, range.len());
            }
            Ok(())
        });
        awaits
    }

    /// Lengthens a list of one buffer.
    #[inline]
    pub(crate) fn grow(&mut self, len: usize) {
        if let [Piece::Owned(buffer)] = &mut self.pieces[..] {
            buffer.grow(len);
            self.len = buffer.size() as u64;
        }
    }

    #[inline]
    pub(crate) fn gather(
        &mut self,
        regions: &mut RegionTable,
        scope: Scope,
        offset: usize,
        out: &mut [u8],
        crc: &mut RunningCrc,
    ) -> Result<()> {
        self.walk(offset, out.len(), |piece, within, range| {
            let size = piece.len() as usize;
            let (buffer, start) = piece.locate(regions, scope, Access::NONE)?;
            buffer
                .load_segment((start + within, start + size), &mut out[range], crc)
                .map_err(unmapped)
        })
    }

    /// Lends as many `unit`s from `offset` on as lie in one piece, up to `most`.
    #[inline]
    pub(crate) fn lend(
        &mut self,
        regions: &mut RegionTable,
        scope: Scope,
        offset: usize,
        (unit, most): (usize, usize),
    ) -> Option<Loan> {
        let mut loan = None;
        let walked = self.walk(offset, 1, |piece, within, _| {
            let count = most.min((piece.len() as usize - within) / unit);
            let (buffer, start) = piece.locate(regions, scope, Access::NONE)?;
            // A file can change or leave memory before a segment has to be sent again.
            loan =
                (count > 0 && !buffer.is_file()).then(|| buffer.lend(start + within, count * unit));
            Ok(())
        });
        walked.ok().and(loan)
    }

    /// For work that is dropped while it is still queued.
    pub(crate) fn end_loans(&self) {
        for piece in &self.pieces {
            if let Piece::Owned(buffer) = piece {
                buffer.end_loans();
            }
        }
    }

    #[inline]
    pub(crate) fn scatter(
        &mut self,
        regions: &mut RegionTable,
        scope: Scope,
        offset: usize,
        bytes: CopyOnly<'_>,
    ) -> Result<()> {
        self.walk(offset, bytes.len(), |piece, within, range| {
            let (buffer, start) = piece.locate(regions, scope, Access::LOCAL_WRITE)?;
            buffer.store(start + within, bytes.part(range)).map_err(unmapped)
        })
    }

    #[inline]
    pub(crate) fn prefetch_start(&mut self, regions: &mut RegionTable, scope: Scope) {
        if let Some(piece) = self.pieces.first_mut().filter(|piece| piece.len() > 0)
            && let Ok((buffer, start)) = piece.locate(regions, scope, Access::NONE)
        {
            buffer.prefetch_short(start);
        }
    }

    /// Visits each piece under `len` bytes at `offset`, with the offset into the piece and the
    /// part of those bytes that it holds.
    #[inline(always)]
    fn walk(
        &mut self,
        mut offset: usize,
        len: usize,
        mut visit: impl FnMut(&mut Piece, usize, Range<usize>) -> Result<()>,
    ) -> Result<()> {
        let mut done = 0;
        for piece in &mut self.pieces {
            let size = piece.len() as usize;
            let count = size.saturating_sub(offset).min(len - done);
            if count > 0 {
                visit(piece, offset, done..done + count)?;
                done += count;
            }
            offset = offset.saturating_sub(size);
        }
        Ok(())
    }

    /// Moves the owned pieces out.
    #[inline(always)]
    pub(crate) fn give_back(&mut self, returned: &mut BufferStack) {
        if self.pieces.iter().any(|piece| matches!(piece, Piece::Owned(_))) {
            for piece in self.pieces.drain(..) {
                if let Piece::Owned(buffer) = piece
                    && !buffer.is_file()
                {
                    buffer.end_loans();
                    returned.push(buffer);
                }
            }
        }
    }
}

impl From<Buffer> for ScatterList {
    #[inline]
    fn from(buffer: Buffer) -> Self {
        Self::of(Piece::Owned(buffer))
    }
}

impl From<Vec<u8>> for ScatterList {
    #[inline]
    fn from(bytes: Vec<u8>) -> Self {
        Buffer::from(bytes).into()
    }
}

impl From<Bytes> for ScatterList {
    #[inline]
    fn from(bytes: Bytes) -> Self {
        Buffer::from(bytes).into()
    }
}

impl From<BytesMut> for ScatterList {
    #[inline]
    fn from(bytes: BytesMut) -> Self {
        Buffer::from(bytes).into()
    }
}

impl From<MappedFile> for ScatterList {
    fn from(file: MappedFile) -> Self {
        file.buffer().into()
    }
}

impl From<Span> for ScatterList {
    #[inline]
    fn from(span: Span) -> Self {
        Self::of(Piece::Registered(span))
    }
}

impl From<()> for ScatterList {
    fn from((): ()) -> Self {
        Self::default()
    }
}

impl<T: Into<ScatterList>, const N: usize> From<[T; N]> for ScatterList {
    fn from(pieces: [T; N]) -> Self {
        pieces.into_iter().collect()
    }
}

impl<T: Into<ScatterList>> FromIterator<T> for ScatterList {
    fn from_iter<I: IntoIterator<Item = T>>(pieces: I) -> Self {
        let mut list = Self::default();
        pieces.into_iter().for_each(|piece| list.push(piece));
        list
    }
}
