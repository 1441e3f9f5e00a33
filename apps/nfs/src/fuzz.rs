//! Drives the relay and all its parsers with arbitrary bytes from both sides.

use std::collections::VecDeque;

use placewire::Span;

use crate::header::Message;
use crate::limits::{INLINE, MAX_BACKLOG, MAX_MESSAGE};
use crate::private_data::PeerSettings;
use crate::record::{Record, RecordReader};
use crate::relay::{Relay, Transfer};
use crate::rpc;
use crate::xdr::{Parsed, encode};

/// Takes `input` as steps, each a kind, a length in words and that many words.
///
/// # Panics
///
/// If the gateway touches memory that was not offered, or sends what a peer could not take.
pub fn run(mut input: &[u8]) {
    let peer = PeerSettings::from_private_data(&input[..input.len().min(12)]);
    let mut rig = Rig {
        relay: Relay::new(peer),
        inline: peer.inline,
        records: RecordReader::default(),
        offered: Vec::new(),
        posted: VecDeque::new(),
    };
    while let [kind, words, rest @ ..] = input {
        let bytes;
        (bytes, input) = rest.split_at(rest.len().min(4 * usize::from(*words)));
        if rig.step(*kind, bytes).is_err() {
            return;
        }
        rig.check_new_work();
    }
}

struct Rig {
    relay: Relay,
    inline: usize,
    records: RecordReader,
    offered: Vec<Span>,
    posted: VecDeque<Transfer>,
}

impl Rig {
    fn step(&mut self, kind: u8, mut bytes: &[u8]) -> Parsed<()> {
        // The upper bits steer the steps that start from a sound message, to get past its checks.
        let (version, procedure) = [(4, 1), (3, 6), (3, 5), (2, 6)][usize::from(kind >> 3 & 3)];
        let extra = usize::from(kind >> 5) * 700;
        match kind & 7 {
            0 => self.send(bytes),
            1 => {
                let call = encode(&[7, 0, 2, 100_003, version, procedure, 0, 0, 0, 0]);
                self.send(&[&encode(&[7, 1, 1, 0]), bytes, &call].concat())
            }
            2 => self.send(&[&encode(&[7, 1, 1, 1]), bytes].concat()),
            3 => {
                let bytes = [&encode(&[7, 1, 0, 0, 0, 0]), bytes, &vec![0; extra]].concat();
                self.relay.take_record(Record { bytes, truncated: false })
            }
            4 => {
                while let Ok(record) = self.records.step(&mut bytes) {
                    record.map_or(Ok(()), |record| self.relay.take_record(record))?;
                }
                Ok(())
            }
            5 | 6 => self.complete(bytes),
            _ => self.drain_to_server(),
        }
    }

    fn send(&mut self, message: &[u8]) -> Parsed<()> {
        let message = &message[..message.len().min(INLINE)];
        if let Message::Rpc(header, _) = Message::parse(message) {
            self.offered.extend(header.segments());
        }
        self.relay.take_send(message)
    }

    fn complete(&mut self, bytes: &[u8]) -> Parsed<()> {
        match self.posted.pop_front() {
            Some(Transfer::Read(mut buffer, _)) => {
                let len = buffer.len().min(bytes.len());
                buffer[..len].copy_from_slice(&bytes[..len]);
                self.relay.take_read(buffer)?;
            }
            Some(Transfer::Write(message, _) | Transfer::Send { message, .. }) => {
                self.relay.note_delivered(message.len());
            }
            None => {}
        }
        Ok(())
    }

    /// The server gets only whole records, and each is RPC.
    fn drain_to_server(&mut self) -> Parsed<()> {
        let buffers: Vec<_> = self.relay.to_server.drain(..).collect();
        let stream = buffers.iter().map(|buffer| &buffer[..]).collect::<Vec<_>>().concat();
        assert!(stream.len() <= MAX_BACKLOG);
        let (mut stream, mut reader) = (&stream[..], RecordReader::default());
        while !stream.is_empty() {
            let record = reader.step(&mut stream).ok().flatten().expect("a whole record");
            assert!(rpc::identify(&record.bytes).is_ok());
        }
        buffers.into_iter().try_for_each(|buffer| self.relay.note_written(buffer))
    }

    fn check_new_work(&mut self) {
        for transfer in self.relay.to_client.drain(..) {
            match &transfer {
                Transfer::Read(buffer, span) | Transfer::Write(buffer, span) => {
                    assert!(buffer.len() as u64 == span.len && buffer.len() <= MAX_MESSAGE);
                    assert!(self.offered.iter().any(|offer| {
                        let inside = span.offset + span.len <= offer.offset + offer.len;
                        offer.stag == span.stag && offer.offset <= span.offset && inside
                    }));
                }
                Transfer::Send { message, invalidate } => {
                    assert!(message.len() <= self.inline);
                    let offered = |stag| self.offered.iter().any(|offer| offer.stag == stag);
                    assert!(invalidate.is_none_or(offered));
                    assert!(!matches!(Message::parse(message), Message::Refused(_)));
                }
            }
            self.posted.push_back(transfer);
        }
    }
}
