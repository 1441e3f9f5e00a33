//! RPC over RDMA (RFC 8166). A call's data is in a chunk of one segment, as Linux offers it.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use placewire::{
    Access, Buffer, Completion, CompletionQueue, Endpoint, MemoryRegion, QueuePair, Transport, Work,
};

use crate::calls::{Call, Channel, Operation, Reply};
use crate::xdr::{Reader, Result, words};

const VERSION: u32 = 1;
const RDMA_MSG: u32 = 0;
const INLINE: usize = 4096;
/// RFC 8797: 4 KiB inline each way, and no remote invalidation, since all calls share one STag.
const PRIVATE_DATA: [u8; 8] = [0xf6, 0xab, 0x0e, 0x18, 1, 0, 3, 3];

pub struct Rdma {
    queue_pair: QueuePair,
    completions: CompletionQueue,
    memory: MemoryRegion,
    transport: Transport,
    depth: u32,
    timeout: Duration,
    /// The latest Send from the gateway.
    message: Vec<u8>,
}

impl Rdma {
    pub fn connect(
        transport: Transport,
        address: SocketAddr,
        payload: Vec<u8>,
        depth: u32,
        timeout: Duration,
    ) -> Result<Self> {
        let endpoint = Endpoint::builder().transport(transport).background(false).open()?;
        let (domain, completions) =
            (endpoint.protection_domain(), endpoint.completion_queue(1024)?);
        let memory = domain.register(payload.into(), Access::REMOTE_READ | Access::REMOTE_WRITE)?;
        let queue_pair = domain.queue_pair(&completions)?;
        for _ in 0..depth {
            queue_pair.post_receive(0, Buffer::zeroed(INLINE))?;
        }
        let transport = queue_pair.connect(address, PRIVATE_DATA)?.transport.transport();
        Ok(Self { queue_pair, completions, memory, transport, depth, timeout, message: Vec::new() })
    }

    fn next_receive(&self) -> Result<Completion> {
        let start = Instant::now();
        while start.elapsed() < self.timeout {
            let Some(completion) = self.completions.poll() else { continue };
            completion.result()?;
            if completion.operation() == placewire::Operation::Receive {
                return Ok(completion);
            }
        }
        Err("the gateway does not answer".into())
    }
}

impl Channel for Rdma {
    fn send(&mut self, call: &Call) -> Result<()> {
        let span = self.memory.span();
        let segment = [span.stag, span.len as u32, (span.offset >> 32) as u32, span.offset as u32];
        // The Read list, the Write list and the Reply chunk, each of which a zero ends.
        let lists = match call.data {
            None => vec![0; 3],
            Some(Operation::Read) => [&[0, 1, 1][..], &segment, &[0, 0]].concat(),
            Some(Operation::Write) => {
                [&[1, call.bytes.len() as u32][..], &segment, &[0; 3]].concat()
            }
        };
        let mut message = words(&[call.xid, VERSION, self.depth, RDMA_MSG]);
        message.extend(words(&lists).iter().chain(&call.bytes));
        Ok(self.queue_pair.post(Work::send(Buffer::from(message)))?)
    }

    fn receive(&mut self) -> Result<Reply<'_>> {
        let completion = self.next_receive()?;
        let len = completion.byte_len();
        let buffer =
            completion.into_buffers().next().ok_or("a receive came back with no buffer")?;
        buffer[..len].clone_into(&mut self.message);
        self.queue_pair.post_receive(0, buffer)?;

        let (mut reader, mut placed) = (Reader(&self.message), 0);
        reader.word()?;
        reader.expect(VERSION, "RPC-over-RDMA version")?;
        let credits = reader.word()?;
        if credits < self.depth {
            return Err(format!("the gateway allows a depth of at most {credits}").into());
        }
        reader.expect(RDMA_MSG, "RPC-over-RDMA procedure")?;
        reader.expect(0, "Read list")?;
        while reader.word()? != 0 {
            reader.expect(1, "count of segments")?;
            placed += Reader(&reader.take(16)?[4..]).word()? as usize;
        }
        reader.expect(0, "Reply chunk")?;
        Ok(Reply { message: reader.0, placed })
    }

    fn transport(&self) -> String {
        self.transport.to_string()
    }
}
