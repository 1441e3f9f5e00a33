//! Regions with every mix of rights, side by side in one allocation with guards between them.

use lab::peer::{Buffer as Address, Segment, opcode};
use placewire::internals::Loopback;
use placewire::{Access, Buffer, Span};

use crate::script::Script;

pub const REGION_LEN: usize = 2048;
const GUARD_LEN: usize = 64;

struct Region {
    span: Span,
    access: Access,
    /// What it holds wherever the peer has been given no cause to change it.
    fill: u8,
    may_change: Vec<bool>,
}

pub struct Arena {
    regions: Vec<Region>,
    guards: Vec<Buffer>,
    secret: u8,
}

impl Arena {
    /// All that the peer may not read holds `secret`.
    pub fn new(connection: &mut Loopback, secret: u8) -> Self {
        let (read, write, atomic) =
            (Access::REMOTE_READ, Access::REMOTE_WRITE, Access::REMOTE_ATOMIC);
        let all = read | write | atomic;
        let rights = [all, all, read, write, atomic, Access::LOCAL_WRITE, Access::NONE];
        let mut rest =
            Buffer::from(vec![secret; rights.len() * (GUARD_LEN + REGION_LEN) + GUARD_LEN]);
        let mut take = |len| {
            let after = rest.split_off(len);
            std::mem::replace(&mut rest, after)
        };
        let mut guards = vec![take(GUARD_LEN)];
        let regions = rights.map(|access| {
            let fill = if access.contains(read) || access.contains(atomic) { 0x11 } else { secret };
            let mut buffer = take(REGION_LEN);
            buffer.fill(fill);
            guards.push(take(GUARD_LEN));
            let span = connection.register(buffer, access);
            Region { span, access, fill, may_change: vec![false; REGION_LEN] }
        });
        Self { regions: regions.into(), guards, secret }
    }

    /// Mostly a region that allows everything, sometimes another, rarely none.
    pub fn stag(&self, script: &mut Script) -> u32 {
        match usize::from(script.byte() % 32) {
            31 => script.word() as u32,
            choice @ 24.. => self.regions[choice - 24].span.stag,
            choice => self.regions[choice % 2].span.stag,
        }
    }

    /// Mostly where `len` bytes fit, and otherwise at an edge.
    pub fn place(&self, script: &mut Script, len: usize) -> (u32, u64) {
        let (stag, slack) = (self.stag(script), REGION_LEN.saturating_sub(len));
        let offset = match script.byte() % 32 {
            28 => slack as u64 + u64::from(script.byte()),
            29 => u64::MAX - u64::from(script.number()),
            30 => (1 << 32) + u64::from(script.byte()),
            31 => script.word(),
            24.. => slack as u64,
            _ => script.up_to(slack) as u64,
        };
        (stag, offset)
    }

    /// Local memory for the program's own work, in a region that the peer may also invalidate.
    pub fn local(&mut self, start: usize, len: usize) -> Span {
        let region = &mut self.regions[1];
        region.may_change[start..start + len].fill(true);
        region.span.slice(start as u64, len as u64)
    }

    /// Notes what the peer has a right to change with `segment`.
    pub fn allow(&mut self, segment: &Segment) {
        match (segment.opcode(), segment.buffer) {
            (opcode::WRITE, Address::Tagged { stag, to }) => {
                let range = to as usize..(to as usize).saturating_add(segment.payload.len());
                let named = self.granting(Access::REMOTE_WRITE).find(|r| r.span.stag == stag);
                if let Some(bytes) = named.and_then(|region| region.may_change.get_mut(range)) {
                    bytes.fill(true);
                }
            }
            // Its target may be spread over several segments.
            (opcode::ATOMIC_REQUEST, _) => self.allow_any(Access::REMOTE_ATOMIC),
            _ => {}
        }
    }

    pub fn allow_any(&mut self, right: Access) {
        self.granting(right).for_each(|region| region.may_change.fill(true));
    }

    fn granting(&mut self, right: Access) -> impl Iterator<Item = &mut Region> {
        self.regions.iter_mut().filter(move |region| region.access.contains(right))
    }

    pub fn check(&self, connection: &mut Loopback) {
        for guard in &self.guards {
            assert!(guard[..] == [self.secret; GUARD_LEN], "a guard was overwritten");
        }
        for Region { span, access, fill, may_change } in &self.regions {
            let memory = connection.memory(*span);
            // Whole stretches are compared at once, which the instrumentation does not slow down.
            let stretches = memory.chunks(GUARD_LEN).zip(may_change.chunks(GUARD_LEN));
            for (bytes, may_change) in stretches {
                let lawful = bytes == [*fill; GUARD_LEN]
                    || may_change == [true; GUARD_LEN]
                    || bytes.iter().zip(may_change).all(|(byte, &may)| may || byte == fill);
                assert!(lawful, "a region with {access:?} was changed without a right");
            }
        }
    }
}
