//! A scripted client that removes a file from Ganesha's export.

use std::io::Write;
use std::net::{IpAddr, TcpStream};

use lab::{PATIENCE, Pair};
use placewire::{Buffer, CompletionQueue, Endpoint, QueuePair, Transport, Work};

use crate::rig::{LINUX, opaque, read_record, short, words};
use crate::{PORT, ganesha};

pub const OK: u32 = 0;
pub const NO_SUCH_FILE: u32 = 2;
pub const READ_ONLY: u32 = 30;

pub const REMOVE: u32 = 12;

/// The header of a call from root, to version 3 of `program`.
fn header(xid: u32, program: u32, procedure: u32) -> Vec<u8> {
    words(&[xid, 0, 2, program, 3, procedure, 1, 20, 0, 0, 0, 0, 0, 0, 0])
}

/// The export's file handle, by MOUNT.
fn handle(net: &Pair) -> Vec<u8> {
    let server = net.b.run(|| TcpStream::connect("127.0.0.1:20048")).unwrap();
    server.set_read_timeout(Some(PATIENCE)).unwrap();
    let call = [header(9, 100_005, 1), opaque(ganesha::PATH.as_bytes())].concat();
    (&server).write_all(&[words(&[1 << 31 | call.len() as u32]), call].concat()).unwrap();
    let answer = read_record(&server).unwrap();
    assert_eq!(answer[..28], words(&[9, 1, 0, 0, 0, 0, OK]));
    answer[32..][..answer[31].into()].into()
}

/// A connection through the gateway.
pub struct Mount {
    completions: CompletionQueue,
    queue_pair: QueuePair,
    export: Vec<u8>,
}

impl Mount {
    pub fn new(net: &Pair, gateway: impl Into<IpAddr>) -> Self {
        let builder = Endpoint::builder().transport(Transport::Kernel).timeout(PATIENCE);
        let endpoint = net.a.run(|| builder.open()).unwrap();
        let completions = endpoint.completion_queue(4).unwrap();
        let queue_pair = endpoint.protection_domain().queue_pair(&completions).unwrap();
        let address = (gateway.into(), PORT).into();
        net.a.run(|| queue_pair.connect(address, LINUX)).unwrap();
        Self { completions, queue_pair, export: handle(net) }
    }

    /// Removes `file`, and returns the status.
    pub fn remove(&self, xid: u32) -> u32 {
        let call = [header(xid, 100_003, REMOVE), opaque(&self.export), opaque(b"file")].concat();
        self.queue_pair.post_receive(0, Buffer::zeroed(4096)).unwrap();
        self.queue_pair.post(Work::send(Buffer::from(short(xid, &call))).signalled(false)).unwrap();
        let answer = self.completions.wait(PATIENCE).expect("a reply");
        answer.result().unwrap();
        let answer = answer.into_buffers().next().unwrap();
        assert_eq!(answer[28..52], words(&[xid, 1, 0, 0, 0, 0]));
        u32::from_be_bytes(answer[52..56].try_into().unwrap())
    }
}

impl Drop for Mount {
    fn drop(&mut self) {
        self.queue_pair.disconnect();
        self.queue_pair.wait_closed(PATIENCE);
    }
}
