//! The peer's messages: right by default, with the next MSN and a valid STag, and then bent.

use std::collections::VecDeque;

use lab::peer::{Atomic, ReadRequest, Segment, opcode};

use crate::arena::Arena;
use crate::script::Script;

enum Outstanding {
    Read(ReadRequest),
    Atomic(Atomic),
}

#[derive(Default)]
pub struct Messages {
    /// The last MSN sent on each queue.
    msns: [u32; 4],
    requests_heard: u32,
    outstanding: VecDeque<Outstanding>,
    last_heard: Option<Segment>,
}

impl Messages {
    /// Takes note of a segment from the fuzzed end, and checks the form of its requests.
    pub fn hear(&mut self, segment: Segment) {
        let msn = self.requests_heard + 1;
        let outstanding = match segment.opcode() {
            opcode::READ_REQUEST => Some(Outstanding::Read(segment.as_read_request(msn))),
            opcode::ATOMIC_REQUEST => Some(Outstanding::Atomic(segment.as_atomic_request(msn))),
            _ => None,
        };
        self.requests_heard += u32::from(outstanding.is_some());
        self.outstanding.extend(outstanding);
        self.last_heard = Some(segment);
    }

    /// The ULPDUs of one message.
    pub fn next(&mut self, script: &mut Script, arena: &Arena) -> Vec<Vec<u8>> {
        let message = self.message(script, arena);
        let mut segments = match message.payload.len() {
            len @ 2.. if script.flag() => message.split(len / 8 + 1 + script.up_to(len - 1)),
            _ => vec![message],
        };
        if !script.rarely() {
            return segments.iter().map(Segment::bytes).collect();
        }
        let at = script.up_to(segments.len() - 1);
        match script.byte() % 8 {
            0 => segments.swap(0, at),
            1 => segments.insert(at, segments[at].clone()),
            2 => drop(segments.remove(at)),
            _ => {}
        }
        let mut ulpdus: Vec<_> = segments.iter().map(Segment::bytes).collect();
        if let Some(ulpdu) = ulpdus.get_mut(at) {
            mutate(script, ulpdu);
        }
        ulpdus
    }

    fn message(&mut self, script: &mut Script, arena: &Arena) -> Segment {
        let payload = vec![script.byte(); script.length()];
        let len = payload.len();
        match script.byte() % 16 {
            0..=2 => {
                let (stag, to) = arena.place(script, len);
                Segment::write(stag, to, &payload)
            }
            3 | 4 => {
                // The last two, and the bit that asks for a confirmation, are our extensions.
                let kind = script.pick(&[opcode::SEND, opcode::SEND_SOLICITED, 12, 13]);
                let mut send = Segment::send(self.msn(0), &payload).with_opcode(kind);
                send.rdmap_control |= script.byte() & 0x20;
                send
            }
            14 if script.rarely() => Segment::untagged(14, 1, self.msn(1), script.bytes(2)),
            5 => {
                let kind =
                    script.pick(&[opcode::SEND_INVALIDATE, opcode::SEND_SOLICITED_INVALIDATE]);
                Segment::send_invalidate(self.msn(0), arena.stag(script), &payload)
                    .with_opcode(kind)
            }
            6 => {
                let kind = script.pick(&[opcode::IMMEDIATE, opcode::IMMEDIATE_SOLICITED]);
                Segment::immediate(self.msn(0), 1).with_opcode(kind)
            }
            7 | 8 => {
                let size = if script.rarely() { script.word() as u32 } else { len as u32 };
                let (sink, source) = (arena.place(script, len), arena.place(script, len));
                Segment::read_request(self.msn(1), ReadRequest { sink, size, source })
            }
            9 | 10 => {
                let (stag, to) = arena.place(script, 8);
                let atomic = Atomic {
                    operation: script.pick(&[0, 2]),
                    id: len as u32,
                    target: (stag, if script.rarely() { to } else { to & !7 }),
                    operand: (script.number().into(), script.number().into()),
                    compare: (script.byte().into(), script.byte().into()),
                };
                Segment::atomic_request(self.msn(1), atomic)
            }
            15 if script.rarely() => self.terminate(script),
            _ => self.response(script, &payload),
        }
    }

    fn response(&mut self, script: &mut Script, payload: &[u8]) -> Segment {
        match (self.outstanding.pop_front(), script.rarely()) {
            (Some(Outstanding::Read(ReadRequest { sink: (stag, to), size, .. })), false) => {
                Segment::read_response(stag, to, &vec![0x22; size as usize])
            }
            (Some(Outstanding::Read(ReadRequest { sink: (stag, to), .. })), true)
                if script.flag() =>
            {
                Segment::read_response(stag, to, payload)
            }
            (Some(Outstanding::Atomic(atomic)), false) => {
                Segment::atomic_response(self.msn(3), atomic.id, 5)
            }
            (None, false) => Segment::write(1, 0, b""),
            _ if script.flag() => Segment::read_response(1, 0, payload),
            _ => Segment::atomic_response(self.msn(3), script.byte().into(), 5),
        }
    }

    fn terminate(&self, script: &mut Script) -> Segment {
        let terminate = Segment::terminate(script.byte() % 4, script.byte() % 4, script.byte());
        match (&self.last_heard, script.byte() % 4) {
            (Some(heard), 1) => terminate.quoting(heard),
            (Some(heard), 2) => terminate.quoting_read(heard),
            (_, 3) => Segment::untagged(opcode::TERMINATE, 2, 1, script.bytes(80)),
            _ => terminate,
        }
    }

    fn msn(&mut self, queue: usize) -> u32 {
        self.msns[queue] += 1;
        self.msns[queue]
    }
}

fn mutate(script: &mut Script, ulpdu: &mut Vec<u8>) {
    match script.byte() % 8 {
        0 => {}
        1 => ulpdu.truncate(script.up_to(ulpdu.len())),
        2 => ulpdu.extend(script.bytes(64)),
        3 => ulpdu.resize(script.pick(&[64_768, 65_535]), 0x33),
        _ => {
            let at = script.up_to(ulpdu.len().min(72) - 1);
            let changes = ulpdu[at..].iter_mut().zip(script.bytes(8));
            changes.for_each(|(byte, change)| *byte ^= change);
        }
    }
}
