//! Two rings of records in memory that is shared with a peer, one for each direction.
//!
//! The peer can change any byte at any time. So each end keeps its positions to itself, reads a
//! word once and then checks it, and gives records out only to be copied. docs/shm.md has the layout.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, compiler_fence, fence};

use placewire_sys::shared_memory::SharedMemory;

use super::CopyOnly;

/// Records start within this many bytes, and the last of a lap runs on beyond them.
const LAP: u64 = 256 << 10;
pub(crate) const LONGEST_RECORD: usize = 65_532;
/// A record starts a cache line, with a word that is 1 more than its length. 0 is no record yet.
const LINE: u64 = 64;
const WORD_LEN: usize = size_of::<u32>();

/// Each part starts a page of any size that Linux uses.
const CONTROL_LEN: usize = 64 << 10;
const RING_LEN: usize = LAP as usize + LONGEST_RECORD + WORD_LEN;
const LEN: usize = CONTROL_LEN + 2 * RING_LEN;

/// The start of a record that is read from a private copy: all that fits its first two lines.
pub(crate) const HEAD_LEN: usize = 2 * LINE as usize - WORD_LEN;

/// A writer only sleeps on a nearly full ring, so its reader looks for that once in so many bytes.
const WAKE_STEP: u64 = LAP / 4;

/// A word with two lines to itself, since processors fetch them in pairs.
#[repr(C, align(128))]
struct Alone<T>(T);

#[repr(C)]
struct Control {
    is_taken: Alone<AtomicU32>,
    directions: [Direction; 2],
}

#[repr(C)]
struct Direction {
    consumed: Alone<AtomicU64>,
    reader_sleeps: Alone<AtomicU32>,
    writer_sleeps: Alone<AtomicU32>,
    is_closed: Alone<AtomicU32>,
}

/// The peer has written what no end of a ring would.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Scribbled;

pub(crate) struct Rings {
    memory: SharedMemory,
    /// The ring that this end writes: 0 for the end that made the memory.
    outgoing: usize,
    /// Positions count the bytes of all laps.
    written: u64,
    consumed: u64,
    /// The peer's `consumed`, as last read.
    peer_consumed: u64,
    /// `written` and `consumed` when the peer was last woken for them, or seen to be awake.
    announced: (u64, u64),
    /// `written` when the pages were last freed.
    freed: u64,
    /// No record starts here or later, since the peer has left.
    input_ends_at: u64,
}

/// Where the record after one of `len` bytes at `position` starts.
#[inline]
fn after(position: u64, len: usize) -> u64 {
    let end = (position + (WORD_LEN + len) as u64).next_multiple_of(LINE);
    end.min(position - position % LAP + LAP)
}

impl Rings {
    /// Also returns the file for the peer.
    pub(crate) fn create() -> io::Result<(Self, OwnedFd)> {
        SharedMemory::create(LEN).map(|(memory, file)| (Self::new(memory, 0), file))
    }

    /// Maps the peer's file, and tells the peer so.
    pub(crate) fn take(file: BorrowedFd<'_>) -> io::Result<Self> {
        let rings = Self::new(SharedMemory::map(file, LEN)?, 1);
        rings.control().is_taken.0.store(1, Release);
        Ok(rings)
    }

    fn new(memory: SharedMemory, outgoing: usize) -> Self {
        let (written, consumed, peer_consumed, announced, freed) = Default::default();
        Self {
            memory,
            outgoing,
            written,
            consumed,
            peer_consumed,
            announced,
            freed,
            input_ends_at: u64::MAX,
        }
    }

    #[inline]
    fn control(&self) -> &Control {
        // SAFETY: it fits the aligned start of the mapping, and all its values are valid atomics.
        unsafe { self.memory.start().cast().as_ref() }
    }

    #[inline]
    fn output(&self) -> &Direction {
        &self.control().directions[self.outgoing & 1]
    }

    #[inline]
    fn input(&self) -> &Direction {
        &self.control().directions[!self.outgoing & 1]
    }

    /// A line of a ring, which has room for the longest record from there on.
    #[inline]
    fn line(&self, ring: usize, position: u64) -> *mut u8 {
        let offset = CONTROL_LEN + (ring & 1) * RING_LEN + (position % LAP / LINE * LINE) as usize;
        self.memory.start().as_ptr().wrapping_add(offset)
    }

    #[inline]
    fn word(&self, ring: usize, position: u64) -> &AtomicU32 {
        // SAFETY: a line is aligned, and lies in the mapping.
        unsafe { AtomicU32::from_ptr(self.line(ring, position).cast()) }
    }

    pub(crate) fn is_taken(&self) -> bool {
        self.control().is_taken.0.load(Acquire) != 0
    }

    /// Whether a record of `len` bytes fits, with the word that follows it.
    #[inline]
    pub(crate) fn has_room(&mut self, len: usize) -> Result<bool, Scribbled> {
        let needed = (after(self.written, len) + LINE).saturating_sub(LAP);
        if self.peer_consumed < needed {
            self.peer_consumed = self.read_peer_consumed()?;
        }
        Ok(self.peer_consumed >= needed)
    }

    #[inline]
    fn read_peer_consumed(&self) -> Result<u64, Scribbled> {
        let consumed = self.output().consumed.0.load(Acquire);
        (self.peer_consumed..=self.written).contains(&consumed).then_some(consumed).ok_or(Scribbled)
    }

    /// How many bytes of its ring the peer has yet to consume.
    pub(crate) fn backlog(&self) -> usize {
        (self.written - self.read_peer_consumed().unwrap_or(self.peer_consumed)) as usize
    }

    /// Adds a record that [`Rings::has_room`], unless `fill` fails. `fill` must only write.
    #[inline]
    pub(crate) fn push<E>(
        &mut self,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        assert!(len <= LONGEST_RECORD, "a record is too long");
        let next = after(self.written, len);
        // Or the reader would take a byte of an earlier lap for a word.
        self.word(self.outgoing, next).store(0, Relaxed);
        let start = self.line(self.outgoing, self.written).wrapping_add(WORD_LEN);
        // SAFETY: the range lies in the mapping, and nothing else here refers to it. Since it is not
        // read, a peer that writes there too garbles only its own input.
        fill(unsafe { std::slice::from_raw_parts_mut(start, len) })?;
        self.word(self.outgoing, self.written).store(len as u32 + 1, Release);
        self.written = next;
        Ok(())
    }

    #[inline]
    pub(crate) fn has_input(&self) -> bool {
        self.word(!self.outgoing, self.consumed).load(Acquire) != 0
    }

    /// The oldest record. `head` gets its first bytes, which can be checked there.
    #[inline]
    pub(crate) fn front(
        &self,
        head: &mut [u8; HEAD_LEN],
    ) -> Result<Option<CopyOnly<'_>>, Scribbled> {
        let word = self.word(!self.outgoing, self.consumed).load(Acquire) as usize;
        let Some(len) = word.checked_sub(1) else { return Ok(None) };
        if len > LONGEST_RECORD || self.consumed >= self.input_ends_at {
            return Err(Scribbled);
        }
        let start = self.line(!self.outgoing, self.consumed).wrapping_add(WORD_LEN);
        // SAFETY: the range lies in the mapping, which outlives the borrow of `self`.
        let room = unsafe { CopyOnly::new(start, LONGEST_RECORD) };
        const FIRST_LINE: usize = LINE as usize - WORD_LEN;
        room.copy_to(if len <= FIRST_LINE { &mut head[..FIRST_LINE] } else { head });
        // Keeps the compiler from reading the ring again in place of the copy.
        compiler_fence(SeqCst);
        Ok(Some(room.part(0..len)))
    }

    /// Frees the oldest record, which has `len` bytes.
    #[inline]
    pub(crate) fn pop(&mut self, len: usize) {
        self.consumed = after(self.consumed, len);
        self.input().consumed.0.store(self.consumed, Release);
    }

    /// Grows with each record that is popped, by at least its length or the rest of the lap.
    #[inline]
    pub(crate) fn consumed(&self) -> u64 {
        self.consumed
    }

    /// No record will follow.
    pub(crate) fn close(&mut self) {
        self.output().is_closed.0.store(1, Release);
    }

    /// The peer has left, so at most a lap remains. A ring with no 0 word would otherwise go round
    /// for ever.
    pub(crate) fn end_input(&mut self) {
        self.input_ends_at = self.input_ends_at.min(self.consumed + LAP);
    }

    pub(crate) fn is_closed_by_peer(&self) -> bool {
        self.input().is_closed.0.load(Acquire) != 0
    }

    /// Asks to be woken for a record, for room, or for both. Look for them once more afterwards.
    #[inline]
    pub(crate) fn ask_for_wake(&self, for_input: bool, for_room: bool) {
        let asks =
            [(for_input, &self.input().reader_sleeps), (for_room, &self.output().writer_sleeps)];
        for (is_wanted, Alone(flag)) in asks {
            if is_wanted && flag.load(Relaxed) == 0 {
                flag.store(1, Relaxed);
                fence(SeqCst);
            }
        }
    }

    /// Whether the peer has asked to be woken for what was pushed or popped since the last call.
    #[inline]
    pub(crate) fn take_wake(&mut self) -> bool {
        let has_pushed = std::mem::replace(&mut self.announced.0, self.written) != self.written;
        let has_popped = self.consumed >= self.announced.1 + WAKE_STEP;
        if has_popped {
            self.announced.1 = self.consumed;
        } else if !has_pushed {
            return false;
        }
        // With the sleeper's fence: it sees our work, or we see its flag.
        fence(SeqCst);
        let take =
            |Alone(flag): &Alone<AtomicU32>| flag.load(Relaxed) != 0 && flag.swap(0, Relaxed) != 0;
        (has_pushed && take(&self.output().reader_sleeps))
            | (has_popped && take(&self.input().writer_sleeps))
    }

    /// Grows with each record that is pushed.
    #[inline]
    pub(crate) fn written(&self) -> u64 {
        self.written
    }

    /// Whether the outgoing ring holds more memory than an idle one has to.
    #[inline]
    pub(crate) fn has_used_pages(&self) -> bool {
        self.written / 4096 != self.freed / 4096
    }

    /// Frees the pages of the outgoing ring, if the peer has consumed all of it.
    pub(crate) fn free_pages(&mut self) {
        if self.backlog() == 0 {
            let start = CONTROL_LEN + self.outgoing * RING_LEN;
            self.memory.free(start..start + RING_LEN);
            self.freed = self.written;
        }
    }
}
