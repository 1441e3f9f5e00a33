//! DDP segments with their RDMAP bodies (RFC 5041 §4, RFC 5040 §4, RFC 7306 §5.2 and §6.2).

use std::fmt;

/// RDMAP's opcodes.
#[expect(missing_docs, reason = "the names are the RFCs'")]
pub mod opcode {
    pub const WRITE: u8 = 0;
    pub const READ_REQUEST: u8 = 1;
    pub const READ_RESPONSE: u8 = 2;
    pub const SEND: u8 = 3;
    pub const SEND_INVALIDATE: u8 = 4;
    pub const SEND_SOLICITED: u8 = 5;
    pub const SEND_SOLICITED_INVALIDATE: u8 = 6;
    pub const TERMINATE: u8 = 7;
    pub const IMMEDIATE: u8 = 8;
    pub const IMMEDIATE_SOLICITED: u8 = 9;
    pub const ATOMIC_REQUEST: u8 = 10;
    pub const ATOMIC_RESPONSE: u8 = 11;
}

const TAGGED: u8 = 0x80;
const LAST: u8 = 0x40;
const DDP_VERSION: u8 = 0x01;
const RDMAP_VERSION: u8 = 0x40;

/// The buffer that a segment names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names are the RFCs'")]
pub enum Buffer {
    Tagged { stag: u32, to: u64 },
    Untagged { invalidate: u32, qn: u32, msn: u32, mo: u32 },
}

/// The body of a Read Request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadRequest {
    /// The STag and TO that the Response is to carry.
    pub sink: (u32, u64),
    /// The number of bytes.
    pub size: u32,
    /// The STag and TO to read from.
    pub source: (u32, u64),
}

impl ReadRequest {
    /// A Read of nothing, which needs no valid STag.
    pub const EMPTY: Self = Self { sink: (1, 0), size: 0, source: (1, 0) };
}

/// The body of an Atomic Request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Atomic {
    /// 0 for FetchAdd, 2 for CmpSwap.
    pub operation: u32,
    /// What the Response echoes.
    pub id: u32,
    /// The STag and TO of the word.
    pub target: (u32, u64),
    /// The add or swap data, and its mask.
    pub operand: (u64, u64),
    /// The compare data, and its mask.
    pub compare: (u64, u64),
}

impl Atomic {
    /// A plain 64-bit FetchAdd.
    pub fn fetch_add(id: u32, target: (u32, u64), add: u64) -> Self {
        Self { operation: 0, id, target, operand: (add, 0), compare: (0, !0) }
    }

    /// A plain 64-bit CmpSwap.
    pub fn compare_swap(id: u32, target: (u32, u64), compare: u64, swap: u64) -> Self {
        Self { operation: 2, id, target, operand: (swap, !0), compare: (compare, !0) }
    }
}

/// One DDP segment. The constructors make a whole, valid message; the other methods bend it.
#[derive(Clone, PartialEq, Eq)]
#[must_use]
pub struct Segment {
    /// T, L, the reserved bits and DDP's version.
    pub ddp_control: u8,
    /// RDMAP's version, the reserved bits and the opcode.
    pub rdmap_control: u8,
    /// The rest of the DDP header.
    pub buffer: Buffer,
    /// All that follows the DDP header.
    pub payload: Vec<u8>,
}

impl Segment {
    /// A tagged message with any opcode.
    pub fn tagged(opcode: u8, stag: u32, to: u64, payload: &[u8]) -> Self {
        let (ddp_control, rdmap_control) = (TAGGED | LAST | DDP_VERSION, RDMAP_VERSION | opcode);
        let buffer = Buffer::Tagged { stag, to };
        Self { ddp_control, rdmap_control, buffer, payload: payload.to_vec() }
    }

    /// An untagged message with any opcode, on any queue.
    pub fn untagged(opcode: u8, qn: u32, msn: u32, payload: &[u8]) -> Self {
        let (ddp_control, rdmap_control) = (LAST | DDP_VERSION, RDMAP_VERSION | opcode);
        let buffer = Buffer::Untagged { invalidate: 0, qn, msn, mo: 0 };
        Self { ddp_control, rdmap_control, buffer, payload: payload.to_vec() }
    }

    /// An RDMA Write.
    pub fn write(stag: u32, to: u64, payload: &[u8]) -> Self {
        Self::tagged(opcode::WRITE, stag, to, payload)
    }

    /// A Read Request.
    pub fn read_request(msn: u32, read: ReadRequest) -> Self {
        let body = [place(read.sink), read.size.to_be_bytes().to_vec(), place(read.source)];
        Self::untagged(opcode::READ_REQUEST, 1, msn, &body.concat())
    }

    /// A Read Response.
    pub fn read_response(stag: u32, to: u64, payload: &[u8]) -> Self {
        Self::tagged(opcode::READ_RESPONSE, stag, to, payload)
    }

    /// A Send.
    pub fn send(msn: u32, payload: &[u8]) -> Self {
        Self::untagged(opcode::SEND, 0, msn, payload)
    }

    /// A Send with Invalidate.
    pub fn send_invalidate(msn: u32, stag: u32, payload: &[u8]) -> Self {
        let buffer = Buffer::Untagged { invalidate: stag, qn: 0, msn, mo: 0 };
        Self { buffer, ..Self::untagged(opcode::SEND_INVALIDATE, 0, msn, payload) }
    }

    /// Immediate Data.
    pub fn immediate(msn: u32, value: u64) -> Self {
        Self::untagged(opcode::IMMEDIATE, 0, msn, &value.to_be_bytes())
    }

    /// An Atomic Request.
    pub fn atomic_request(msn: u32, atomic: Atomic) -> Self {
        let Atomic { operation, id, target, operand, compare } = atomic;
        let head = [operation, id].map(u32::to_be_bytes).concat();
        let operands = [operand.0, operand.1, compare.0, compare.1].map(u64::to_be_bytes).concat();
        Self::untagged(opcode::ATOMIC_REQUEST, 1, msn, &[head, place(target), operands].concat())
    }

    /// An Atomic Response.
    pub fn atomic_response(msn: u32, id: u32, original: u64) -> Self {
        Self::untagged(opcode::ATOMIC_RESPONSE, 3, msn, &place((id, original)))
    }

    /// A Terminate that quotes nothing, from its layer, type and code.
    pub fn terminate(layer: u8, kind: u8, code: u8) -> Self {
        Self::untagged(opcode::TERMINATE, 2, 1, &[layer << 4 | kind, code, 0, 0])
    }

    /// Makes a Terminate quote the length and DDP header of `fault`: bits M and D.
    pub fn quoting(mut self, fault: &Self) -> Self {
        self.payload[2] |= 0xc0;
        self.payload.extend((fault.bytes().len() as u16).to_be_bytes());
        self.payload.extend(fault.header());
        self
    }

    /// Makes a Terminate quote a Read Request with its body: bits M, D and R.
    pub fn quoting_read(self, fault: &Self) -> Self {
        let mut terminate = self.quoting(fault);
        terminate.payload[2] |= 0x20;
        terminate.payload.extend(&fault.payload);
        terminate
    }

    /// Changes the opcode alone.
    pub fn with_opcode(self, opcode: u8) -> Self {
        Self { rdmap_control: self.rdmap_control & 0xf0 | opcode, ..self }
    }

    /// Clears L.
    pub fn not_last(self) -> Self {
        Self { ddp_control: self.ddp_control & !LAST, ..self }
    }

    /// Moves its TO or MO on.
    pub fn advanced(mut self, bytes: u32) -> Self {
        match &mut self.buffer {
            Buffer::Tagged { to, .. } => *to = to.wrapping_add(bytes.into()),
            Buffer::Untagged { mo, .. } => *mo += bytes,
        }
        self
    }

    /// Cuts a message into segments of at most `size` bytes of payload.
    pub fn split(&self, size: usize) -> Vec<Self> {
        let piece = |(index, payload): (usize, &[u8])| {
            let piece = Self { payload: payload.to_vec(), ..*self }.advanced((index * size) as u32);
            if (index + 1) * size < self.payload.len() { piece.not_last() } else { piece }
        };
        self.payload.chunks(size).enumerate().map(piece).collect()
    }

    /// Its opcode.
    pub fn opcode(&self) -> u8 {
        self.rdmap_control & 0x0f
    }

    /// Whether L is set.
    pub fn is_last(&self) -> bool {
        self.ddp_control & LAST != 0
    }

    /// Its body. Panics unless it is a valid Read Request with this MSN.
    #[track_caller]
    pub fn as_read_request(&self, msn: u32) -> ReadRequest {
        assert!(self.payload.len() == 28, "not a Read Request: {self:?}");
        let mut body = Fields(&self.payload);
        let read = ReadRequest { sink: body.place(), size: body.u32(), source: body.place() };
        assert_eq!(*self, Self::read_request(msn, read));
        read
    }

    /// Its body. Panics unless it is a valid Atomic Request with this MSN.
    #[track_caller]
    pub fn as_atomic_request(&self, msn: u32) -> Atomic {
        assert!(self.payload.len() == 52, "not an Atomic Request: {self:?}");
        let mut body = Fields(&self.payload);
        let (operation, id, target) = (body.u32(), body.u32(), body.place());
        let (operand, compare) = ((body.u64(), body.u64()), (body.u64(), body.u64()));
        let atomic = Atomic { operation, id, target, operand, compare };
        assert_eq!(*self, Self::atomic_request(msn, atomic));
        atomic
    }

    /// Its DDP header.
    pub fn header(&self) -> Vec<u8> {
        let rest = match self.buffer {
            Buffer::Tagged { stag, to } => place((stag, to)),
            Buffer::Untagged { invalidate, qn, msn, mo } => {
                [invalidate, qn, msn, mo].map(u32::to_be_bytes).concat()
            }
        };
        [vec![self.ddp_control, self.rdmap_control], rest].concat()
    }

    /// Its bytes.
    pub fn bytes(&self) -> Vec<u8> {
        [&self.header()[..], &self.payload].concat()
    }

    /// Parses a ULPDU. Panics if it is shorter than its header.
    pub fn parse(ulpdu: &[u8]) -> Self {
        let mut rest = Fields(ulpdu);
        let [ddp_control, rdmap_control] = rest.take();
        let buffer = if ddp_control & TAGGED != 0 {
            Buffer::Tagged { stag: rest.u32(), to: rest.u64() }
        } else {
            let [invalidate, qn, msn, mo] = [(); 4].map(|()| rest.u32());
            Buffer::Untagged { invalidate, qn, msn, mo }
        };
        Self { ddp_control, rdmap_control, buffer, payload: rest.0.to_vec() }
    }
}

impl fmt::Debug for Segment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { ddp_control, rdmap_control, buffer, payload } = self;
        write!(f, "{ddp_control:02x} {rdmap_control:02x} {buffer:x?}, {} bytes:", payload.len())?;
        for word in payload.chunks(4).take(16) {
            f.write_str(" ")?;
            word.iter().try_for_each(|byte| write!(f, "{byte:02x}"))?;
        }
        Ok(())
    }
}

fn place((stag, to): (u32, u64)) -> Vec<u8> {
    [&stag.to_be_bytes()[..], &to.to_be_bytes()].concat()
}

struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn take<const N: usize>(&mut self) -> [u8; N] {
        let (field, rest) = self.0.split_first_chunk().expect("a segment as long as its headers");
        self.0 = rest;
        *field
    }

    fn u32(&mut self) -> u32 {
        u32::from_be_bytes(self.take())
    }

    fn u64(&mut self) -> u64 {
        u64::from_be_bytes(self.take())
    }

    fn place(&mut self) -> (u32, u64) {
        (self.u32(), self.u64())
    }
}
