//! Finds the results of an NFS reply that go into Write chunks (RFC 8267 §4, §6.1).

use std::ops::Range;

use crate::rpc::{self, Procedure};
use crate::xdr::{Malformed, Parsed, Reader};

const OK: u32 = 0;

const READLINK3: u32 = 5;
const READ3: u32 = 6;
const FATTR2: usize = 68;
const FATTR3: usize = 84;

const COMPOUND: u32 = 1;
const READ4: u32 = 25;
const READLINK4: u32 = 27;
const STATEID: usize = 16;
const CHANGE_INFO: usize = 20;

/// Where the first `most` eligible results lie in `reply`, in order and without their padding.
pub(crate) fn locate(procedure: Procedure, reply: &[u8], most: usize) -> Parsed<Vec<Range<usize>>> {
    if most == 0 || procedure.program != rpc::NFS || procedure.wrapped {
        return Ok(Vec::new());
    }
    let Some(mut reader) = rpc::results(reply)? else { return Ok(Vec::new()) };
    match (procedure.version, procedure.number) {
        (2 | 3, READLINK3 | READ3) => Ok(Vec::from_iter(legacy(procedure, &mut reader)?)),
        (4, COMPOUND) => compound(&mut reader, most),
        _ => Ok(Vec::new()),
    }
}

/// RFC 1094 §2.2.6, §2.2.7 and RFC 1813 §3.3.5, §3.3.6. Both number the procedures alike.
fn legacy(procedure: Procedure, reader: &mut Reader) -> Parsed<Option<Range<usize>>> {
    if reader.word()? != OK {
        return Ok(None);
    }
    if procedure.version == 3 {
        reader.skip_optional(FATTR3)?;
    }
    match (procedure.version, procedure.number) {
        (2, READ3) => reader.skip(FATTR2)?,
        // The count, and the end-of-file flag.
        (3, READ3) => reader.skip(8)?,
        _ => {}
    }
    reader.opaque().map(Some)
}

fn compound(reader: &mut Reader, most: usize) -> Parsed<Vec<Range<usize>>> {
    // The status and the tag.
    reader.skip(4)?;
    reader.opaque()?;
    let mut found = Vec::new();
    for following in (0..reader.word()?).rev() {
        let (operation, status) = (reader.word()?, reader.word()?);
        match operation {
            // A failure ends the COMPOUND.
            _ if status != OK => break,
            READ4 => {
                reader.skip(4)?;
                found.push(reader.opaque()?);
            }
            READLINK4 => found.push(reader.opaque()?),
            _ if following > 0 => skip_result(operation, reader)?,
            _ => {}
        }
        if found.len() == most {
            break;
        }
    }
    Ok(found)
}

/// Results carry no length, so passing one takes its layout (RFC 7530 §16, RFC 8881 §18,
/// RFC 7862 §15, RFC 8276 §8.4).
fn skip_result(operation: u32, reader: &mut Reader) -> Parsed<()> {
    match operation {
        // DELEGPURGE, DELEGRETURN, LOCKT, LOOKUP, LOOKUPP, NVERIFY, OPENATTR, the three PUTFHs,
        // RENEW, RESTOREFH, SAVEFH, VERIFY, RELEASE_LOCKOWNER
        7 | 8 | 13 | 15..=17 | 19 | 22..=24 | 30..=32 | 37 | 39 => Ok(()),
        // BACKCHANNEL_CTL, FREE_STATEID, RECLAIM_COMPLETE, ALLOCATE, DEALLOCATE, LAYOUTERROR,
        // LAYOUTSTATS, OFFLOAD_CANCEL, CLONE
        40 | 45 | 58 | 59 | 62 | 64..=66 | 71 => Ok(()),
        // ACCESS, COMMIT
        3 | 5 => reader.skip(8),
        // CLOSE, LOCK, LOCKU, OPEN_CONFIRM, OPEN_DOWNGRADE
        4 | 12 | 14 | 20 | 21 => reader.skip(STATEID),
        // CREATE
        6 => reader.skip(CHANGE_INFO).and_then(|()| reader.skip_words()),
        // GETATTR
        9 => skip_attributes(reader),
        // GETFH, GETXATTR
        10 | 72 => reader.opaque().map(drop),
        // LINK, REMOVE, SETXATTR, REMOVEXATTR
        11 | 28 | 73 | 75 => reader.skip(CHANGE_INFO),
        // OPEN
        18 => {
            reader.skip(STATEID + CHANGE_INFO + 4)?;
            reader.skip_words()?;
            skip_delegation(reader)
        }
        // READDIR
        26 => skip_directory(reader),
        // RENAME
        29 => reader.skip(2 * CHANGE_INFO),
        // SETATTR, TEST_STATEID, IO_ADVISE
        34 | 55 | 63 => reader.skip_words(),
        // WRITE
        38 => reader.skip(16),
        // LAYOUTCOMMIT
        49 => reader.skip_optional(8),
        // LAYOUTRETURN
        51 => reader.skip_optional(STATEID),
        // SEQUENCE
        53 => reader.skip(36),
        // WANT_DELEGATION
        56 => skip_delegation(reader),
        // SEEK
        69 => reader.skip(12),
        _ => Err(Malformed("an unknown NFS result comes before the one for its Write chunk")),
    }
}

fn skip_attributes(reader: &mut Reader) -> Parsed<()> {
    reader.skip_words()?;
    reader.opaque().map(drop)
}

fn skip_directory(reader: &mut Reader) -> Parsed<()> {
    // The verifier; each entry's cookie, name and attributes; the end-of-file flag.
    reader.skip(8)?;
    while reader.flag()? {
        reader.skip(8)?;
        reader.opaque()?;
        skip_attributes(reader)?;
    }
    reader.skip(4)
}

fn skip_delegation(reader: &mut Reader) -> Parsed<()> {
    const NONE: u32 = 0;
    const READ: u32 = 1;
    const WRITE: u32 = 2;
    const NONE_WITH_REASON: u32 = 3;
    const CONTENTION: u32 = 1;
    const RESOURCE: u32 = 2;
    let space_limit = match reader.word()? {
        NONE => return Ok(()),
        READ => 0,
        WRITE => 12,
        NONE_WITH_REASON => {
            let has_flag = matches!(reader.word()?, CONTENTION | RESOURCE);
            return reader.skip(if has_flag { 4 } else { 0 });
        }
        _ => return Err(Malformed("an unknown kind of delegation comes before a result")),
    };
    // The recall flag follows the stateid, and an ACE of three words and a name ends it.
    reader.skip(STATEID + 4 + space_limit + 12)?;
    reader.opaque().map(drop)
}
