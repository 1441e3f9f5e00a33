//! The calls of MOUNT and NFS 3 (RFC 1813), and what carries them.

use crate::xdr::{Reader, Result, opaque, words};

const NFS: u32 = 100_003;
const MOUNT: u32 = 100_005;
const AUTH_SYS: u32 = 1;
const UNSTABLE: u32 = 0;
/// The lengths of `fattr3` and `wcc_attr`.
const ATTRIBUTES: usize = 84;
const OLD_ATTRIBUTES: usize = 24;

/// Which way a call's file data goes.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Operation {
    Read,
    Write,
}

pub struct Call {
    pub xid: u32,
    /// All of it but a WRITE's data.
    pub bytes: Vec<u8>,
    pub data: Option<Operation>,
}

pub struct Reply<'a> {
    pub message: &'a [u8],
    /// How many of a READ's bytes were placed by RDMA, and so are not in the message.
    pub placed: usize,
}

/// A connection with one buffer for the data of all calls, since nothing looks at that.
pub trait Channel {
    fn send(&mut self, call: &Call) -> Result<()>;

    fn receive(&mut self) -> Result<Reply<'_>>;

    /// The name of the transport.
    fn transport(&self) -> String;
}

/// A call to version 3 of the program, from root on a host with no name.
fn call(xid: u32, program: u32, procedure: u32, arguments: &[&[u8]]) -> Call {
    let header = words(&[xid, 0, 2, program, 3, procedure, AUTH_SYS]);
    let (credential, verifier) = (opaque(&[0; 20]), vec![0; 8]);
    Call { xid, bytes: [header, credential, verifier, arguments.concat()].concat(), data: None }
}

/// The results after the status, of a call that has succeeded.
fn results(message: &[u8]) -> Result<Reader<'_>> {
    let mut reader = Reader(message);
    reader.word()?;
    reader.expect(1, "message type")?;
    reader.expect(0, "RPC status")?;
    reader.word()?;
    reader.opaque()?;
    reader.expect(0, "status of acceptance")?;
    reader.expect(0, "status")?;
    Ok(reader)
}

/// The handle of an export.
pub fn mount(channel: &mut dyn Channel, xid: u32, path: &str) -> Result<Vec<u8>> {
    channel.send(&call(xid, MOUNT, 1, &[&opaque(path.as_bytes())]))?;
    Ok(results(channel.receive()?.message)?.opaque()?.into())
}

pub struct File {
    handle: Vec<u8>,
    pub len: u64,
}

impl File {
    pub fn look_up(
        channel: &mut dyn Channel,
        xid: u32,
        directory: &[u8],
        name: &str,
    ) -> Result<Self> {
        channel.send(&call(xid, NFS, 3, &[&opaque(directory), &opaque(name.as_bytes())]))?;
        let mut reader = results(channel.receive()?.message)?;
        let handle = reader.opaque()?.into();
        let attributes = reader.optional(ATTRIBUTES)?.ok_or("the server tells no size")?;
        // The type, the mode, the links, the owner and the group come first.
        Ok(Self { handle, len: u64::from_be_bytes(attributes[20..28].try_into()?) })
    }

    pub fn transfer(&self, xid: u32, operation: Operation, offset: u64, len: u32) -> Call {
        let (procedure, rest) = match operation {
            Operation::Read => (6, words(&[len])),
            Operation::Write => (7, words(&[len, UNSTABLE, len])),
        };
        let arguments: [&[u8]; 3] = [&opaque(&self.handle), &offset.to_be_bytes(), &rest];
        Call { data: Some(operation), ..call(xid, NFS, procedure, &arguments) }
    }
}

/// Fails unless the READ or WRITE has moved all of its `len` bytes.
pub fn check_transfer(reply: Reply<'_>, operation: Operation, len: u32) -> Result<()> {
    let mut reader = results(reply.message)?;
    if operation == Operation::Write {
        reader.optional(OLD_ATTRIBUTES)?;
    }
    reader.optional(ATTRIBUTES)?;
    reader.expect(len, "count")?;
    if operation == Operation::Read {
        let _is_at_end = reader.word()?;
        reader.expect(len, "length of data")?;
        let arrived = reader.0.len() + reply.placed;
        if arrived != len as usize {
            return Err(format!("a READ of {len} bytes brought {arrived}").into());
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(
        results: &[u32],
        placed: usize,
        operation: Operation,
    ) -> std::result::Result<(), String> {
        let message = &words(&[&[7, 1, 0, 0, 0, 0], results].concat());
        check_transfer(Reply { message, placed }, operation, 4).map_err(|error| error.to_string())
    }

    #[test]
    fn a_read_counts_only_if_its_bytes_came_one_way_or_the_other() {
        assert_eq!(check(&[0, 0, 4, 0, 4, 0xda7a], 0, Operation::Read), Ok(()));
        assert_eq!(check(&[0, 0, 4, 0, 4], 4, Operation::Read), Ok(()));
        let missing = check(&[0, 0, 4, 0, 4], 0, Operation::Read);
        assert_eq!(missing.unwrap_err(), "a READ of 4 bytes brought 0");
    }

    #[test]
    fn a_short_or_refused_write_is_an_error() {
        let write = |results| check(results, 0, Operation::Write);
        assert_eq!(write(&[0, 0, 0, 4]), Ok(()));
        assert_eq!(write(&[0, 0, 0, 2]).unwrap_err(), "a reply's count is 2, not 4");
        assert_eq!(write(&[28]).unwrap_err(), "a reply's status is 28, not 0");
        assert_eq!(write(&[0, 1]).unwrap_err(), "a reply is cut short");
    }
}
