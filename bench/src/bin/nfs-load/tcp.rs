//! RPC over kernel TCP (RFC 5531 §11). Only the kernel copies a call's data.

use std::io::{IoSlice, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use crate::calls::{Call, Channel, Operation, Reply};
use crate::xdr::Result;

const LAST_FRAGMENT: u32 = 1 << 31;
/// More than any reply has beside its data.
const REPLY_HEADERS: usize = 4096;

pub struct Tcp {
    stream: TcpStream,
    payload: Vec<u8>,
    record: Vec<u8>,
}

impl Tcp {
    pub fn connect(address: SocketAddr, payload: Vec<u8>, timeout: Duration) -> Result<Self> {
        let stream = TcpStream::connect_timeout(&address, timeout)
            .map_err(|error| format!("cannot connect to {address}: {error}"))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(timeout))?;
        stream.set_write_timeout(Some(timeout))?;
        Ok(Self { stream, record: vec![0; REPLY_HEADERS + payload.len()], payload })
    }
}

impl Channel for Tcp {
    fn send(&mut self, call: &Call) -> Result<()> {
        let data = if call.data == Some(Operation::Write) { &self.payload[..] } else { &[] };
        let mark = (LAST_FRAGMENT | (call.bytes.len() + data.len()) as u32).to_be_bytes();
        let mut unsent = &mut [&mark, &call.bytes[..], data].map(IoSlice::new)[..];
        while !unsent.is_empty() {
            let sent = self.stream.write_vectored(unsent)?;
            IoSlice::advance_slices(&mut unsent, sent);
        }
        Ok(())
    }

    fn receive(&mut self) -> Result<Reply<'_>> {
        let (mut len, mut mark) = (0, 0);
        while mark & LAST_FRAGMENT == 0 {
            let mut bytes = [0; 4];
            self.stream.read_exact(&mut bytes)?;
            mark = u32::from_be_bytes(bytes);
            let end = len + (mark & !LAST_FRAGMENT) as usize;
            self.stream.read_exact(self.record.get_mut(len..end).ok_or("a reply is too long")?)?;
            len = end;
        }
        Ok(Reply { message: &self.record[..len], placed: 0 })
    }

    fn transport(&self) -> String {
        "tcp".into()
    }
}
