//! A small initiator, for measuring and testing the target. It shares no codec with it.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use placewire::{
    Access, Buffer, Completion, CompletionQueue, ConnectionInfo, Endpoint, MemoryRegion, Operation,
    QueuePair, Span, Work,
};

use crate::polling::{Polling, Transfers};
use crate::scsi::{BLOCK, Sense};
use crate::{TargetPort, number, put};

/// Where immediate data starts in a command. Linux chooses the same.
const IMMEDIATE_OFFSET: usize = 80;
const MAX_REQUEST: usize = IMMEDIATE_OFFSET + 8192;
const RECEIVES: usize = 256;

/// A login request from the initiator port `port`. With `joins`, its other channels stay.
pub fn login(target: TargetPort, port: u64, joins: bool) -> [u8; 56] {
    let mut request = [0; 56];
    (request[9], request[10]) = (0x06, 0x80 | u8::from(joins));
    put(&mut request[12..16], MAX_REQUEST as u64);
    put(&mut request[16..24], port);
    put(&mut request[32..40], target.id_ext);
    put(&mut request[40..48], target.ioc_guid);
    put(&mut request[48..50], IMMEDIATE_OFFSET as u64);
    request
}

/// READ(16), of whole blocks given in bytes.
pub fn read(offset: u64, len: u64) -> [u8; 16] {
    let mut cdb = [0; 16];
    cdb[0] = 0x88;
    put(&mut cdb[2..10], offset / BLOCK);
    put(&mut cdb[10..14], len / BLOCK);
    cdb
}

/// WRITE(16), of whole blocks given in bytes.
pub fn write(offset: u64, len: u64, fua: bool) -> [u8; 16] {
    let mut cdb = read(offset, len);
    (cdb[0], cdb[1]) = (0x8a, u8::from(fua) << 3);
    cdb
}

/// A memory descriptor.
pub fn descriptor(span: Span) -> [u8; 16] {
    let mut bytes = [0; 16];
    put(&mut bytes[..8], span.offset);
    put(&mut bytes[8..12], span.stag.into());
    put(&mut bytes[12..], span.len);
    bytes
}

/// A command's buffer.
#[derive(Clone, Copy, Debug)]
pub enum Data<'a> {
    /// It has none.
    None,
    /// The target writes here.
    In(Span),
    /// The target reads here.
    Out(Span),
    /// Up to 8 KiB of data-out, in the command itself.
    Immediate(&'a [u8]),
}

/// SRP_CMD, for logical unit 0.
pub fn command(tag: u64, cdb: &[u8], data: Data<'_>) -> Vec<u8> {
    let mut unit = vec![0; 48];
    unit[0] = 0x02;
    put(&mut unit[8..16], tag);
    unit[32..32 + cdb.len()].copy_from_slice(cdb);
    match data {
        Data::None => {}
        Data::In(span) | Data::Out(span) => {
            unit[5] = if matches!(data, Data::In(_)) { 0x01 } else { 0x10 };
            unit.extend(descriptor(span));
        }
        Data::Immediate(bytes) => {
            unit[5] = 0x30;
            unit.extend((bytes.len() as u32).to_be_bytes());
            unit.resize(IMMEDIATE_OFFSET, 0);
            unit.extend(bytes);
        }
    }
    unit
}

/// Readdresses a command, or a task management request, to the logical unit `lun`.
pub fn for_unit(lun: u8, mut request: Vec<u8>) -> Vec<u8> {
    request[21] = lun;
    request
}

/// SRP_RSP.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Response {
    /// The request's.
    pub tag: u64,
    /// How many more requests it allows.
    pub credits: u32,
    /// The SCSI status: 0 for GOOD.
    pub status: u8,
    /// What came with a CHECK CONDITION.
    pub sense: Option<Sense>,
    /// The response code of task management.
    pub code: Option<u8>,
    /// The bytes of the buffer that were not used, or, if negative, that it lacked.
    pub residue: i64,
}

impl Response {
    fn parse(unit: &[u8]) -> Option<Self> {
        let (header, rest) = unit.split_at_checked(36).filter(|_| unit[0] == 0xc1)?;
        let flag = |bit: u8| header[18] & 1 << bit != 0;
        let residue = |at: usize, over: u8, under: u8| {
            number(&header[at..at + 4]) as i64 * (i64::from(flag(under)) - i64::from(flag(over)))
        };
        let (code, sense) = rest.split_at_checked(number(&header[32..]) as usize)?;
        Some(Self {
            tag: number(&header[8..16]),
            credits: number(&header[4..8]) as u32,
            status: header[19],
            sense: sense
                .get(..14)
                .filter(|_| flag(1))
                .map(|data| Sense(data[2], data[12], data[13])),
            code: code.get(3).copied().filter(|_| flag(0)),
            residue: residue(20, 2, 3) + residue(24, 4, 5),
        })
    }
}

/// One channel, with memory that the target may read and write.
pub struct Initiator {
    /// The memory for commands' buffers.
    pub memory: MemoryRegion,
    /// How many requests the login allowed at once. Keeping to that is the caller's job.
    pub credits: u32,
    /// The connection, as it was at the login.
    pub info: ConnectionInfo,
    endpoint: Endpoint,
    queue_pair: QueuePair,
    completions: CompletionQueue,
    timeout: Duration,
    transfers: Transfers,
}

impl Initiator {
    /// Logs in. `timeout` limits each later wait for the target.
    ///
    /// # Errors
    ///
    /// If it cannot connect. A refused login's answer is the error's private data.
    pub fn connect(
        endpoint: &Endpoint,
        address: SocketAddr,
        login: &[u8],
        memory: usize,
        timeout: Duration,
    ) -> placewire::Result<Self> {
        let (domain, completions) =
            (endpoint.protection_domain(), endpoint.completion_queue(1024)?);
        let rights = Access::REMOTE_READ | Access::REMOTE_WRITE;
        let memory = domain.register(Buffer::zeroed(memory), rights)?;
        let queue_pair = domain.queue_pair(&completions)?;
        for _ in 0..RECEIVES {
            queue_pair.post_receive(0, Buffer::zeroed(256))?;
        }
        let info = queue_pair.connect(address, login)?;
        let credits = info.private_data.get(4..8).map_or(0, number) as u32;
        let (endpoint, transfers) = (endpoint.clone(), Transfers::default());
        Ok(Self { memory, credits, info, endpoint, queue_pair, completions, timeout, transfers })
    }

    /// Says that `depth` commands of `bytes` stay in flight, so that it waits as the target does.
    pub fn expect_transfers(&mut self, depth: usize, bytes: usize, are_reads: bool) {
        (0..depth).for_each(|_| self.transfers.add(bytes, are_reads));
    }

    /// Sends an information unit.
    ///
    /// # Errors
    ///
    /// If the send queue is full.
    pub fn send(&self, unit: Vec<u8>) -> io::Result<()> {
        let posted = self.queue_pair.post(Work::send(Buffer::from(unit)));
        Ok(posted.map_err(placewire::Error::from)?)
    }

    /// The next information unit.
    ///
    /// # Errors
    ///
    /// If the channel has ended, or the target stays silent.
    pub fn receive(&self) -> io::Result<Vec<u8>> {
        loop {
            let silent = || io::Error::new(io::ErrorKind::TimedOut, "the target does not answer");
            let completion = self.next_completion().ok_or_else(silent)?;
            if completion.operation() != Operation::Receive {
                continue;
            }
            completion.result()?;
            let len = completion.byte_len();
            if let Some(buffer) = completion.into_buffers().next() {
                let unit = buffer[..len].to_vec();
                self.queue_pair.post_receive(0, buffer).map_err(placewire::Error::from)?;
                return Ok(unit);
            }
        }
    }

    /// The next response.
    ///
    /// # Errors
    ///
    /// As for [`Initiator::receive`], or if anything else comes.
    pub fn response(&self) -> io::Result<Response> {
        let unit = self.receive()?;
        let unexpected =
            || io::Error::other(format!("the target sent no response but {unit:02x?}"));
        Response::parse(&unit).ok_or_else(unexpected)
    }

    /// Sends a request, and waits for the next response.
    ///
    /// # Errors
    ///
    /// As for [`Initiator::send`] and [`Initiator::response`].
    pub fn call(&self, unit: Vec<u8>) -> io::Result<Response> {
        self.send(unit)?;
        self.response()
    }

    fn next_completion(&self) -> Option<Completion> {
        let mut polling = Polling::start();
        loop {
            let completion = self.completions.poll();
            if completion.is_some() || !polling.keep_polling(&self.endpoint, self.transfers) {
                return completion.or_else(|| self.completions.wait(self.timeout));
            }
        }
    }
}
