//! Agreeing on read depths and on the first message (RFC 6581 §9).

use crate::iwarp::lower::StartupFrame;
use crate::iwarp::wire::code::Code;
use crate::iwarp::wire::startup::{EnhancedWord, RtrKinds};
use crate::limits::{MAX_ENHANCED_PRIVATE_DATA, MAX_PRIVATE_DATA, MAX_READ_DEPTH};
use crate::{Error, ErrorKind, ReadDepths, ReadyToReceive, Result};

const ALL_KINDS: RtrKinds = RtrKinds { send: true, write: true, read: true };

/// What this end brings to a start-up.
#[derive(Clone, Debug)]
pub(crate) struct Offer {
    pub(crate) private_data: Vec<u8>,
    pub(crate) depths: ReadDepths,
    /// An initiator's choices. A responder answers in kind.
    pub(crate) enhanced: bool,
    pub(crate) peer_to_peer: bool,
    pub(crate) extensions: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Negotiated {
    pub(super) depths: ReadDepths,
    /// The kinds that the initiator may start with. None outside peer-to-peer mode.
    pub(super) rtr: RtrKinds,
    pub(super) extensions: bool,
}

impl Offer {
    pub(crate) fn request(&self) -> Result<StartupFrame> {
        self.check(self.enhanced)?;
        let rtr = if self.peer_to_peer { ALL_KINDS } else { RtrKinds::default() };
        let enhanced = self.enhanced.then_some(EnhancedWord {
            peer_to_peer: self.peer_to_peer,
            rtr,
            ird: Some(self.depths.incoming),
            ord: Some(self.depths.outgoing),
        });
        Ok(self.frame(enhanced, self.extensions))
    }

    /// The responder's side.
    pub(super) fn answer(&self, request: &StartupFrame) -> Result<(StartupFrame, Negotiated)> {
        self.check(request.enhanced.is_some())?;
        let extensions = self.extensions && request.extensions;
        let mut negotiated =
            Negotiated { depths: self.depths, rtr: RtrKinds::default(), extensions };
        let enhanced = request.enhanced.map(|word| {
            let Negotiated { depths, rtr, .. } = &mut negotiated;
            depths.outgoing = depths.outgoing.min(word.ird.unwrap_or(u16::MAX));
            if word.peer_to_peer {
                let none_offered = word.rtr == RtrKinds::default();
                *rtr = RtrKinds { write: word.rtr.write || none_offered, ..word.rtr };
            }
            if *rtr == (RtrKinds { read: true, ..RtrKinds::default() }) {
                depths.incoming = depths.incoming.max(1);
            }
            EnhancedWord {
                peer_to_peer: word.peer_to_peer,
                rtr: *rtr,
                ird: word.ord.map(|_| depths.incoming),
                ord: word.ird.map(|_| depths.outgoing),
            }
        });
        Ok((self.frame(enhanced, extensions), negotiated))
    }

    fn frame(&self, enhanced: Option<EnhancedWord>, extensions: bool) -> StartupFrame {
        StartupFrame {
            enhanced,
            private_data: self.private_data.clone(),
            reject: false,
            extensions,
        }
    }

    /// The initiator's side, given an accepting Reply.
    pub(super) fn conclude(&self, reply: &StartupFrame) -> Result<Negotiated, Code> {
        let (mut depths, extensions) = (self.depths, self.extensions && reply.extensions);
        let Some(word) = reply.enhanced else {
            return Ok(Negotiated { depths, rtr: RtrKinds::default(), extensions });
        };
        depths.outgoing = depths.outgoing.min(word.ird.unwrap_or(u16::MAX));
        depths.incoming = depths.incoming.max(word.ord.unwrap_or(0));
        if depths.incoming > MAX_READ_DEPTH {
            return Err(Code::INSUFFICIENT_IRD);
        }
        let negotiated = Negotiated { depths, rtr: word.rtr, extensions };
        let has_rtr = negotiated.first_message().is_some();
        if word.peer_to_peer != self.peer_to_peer || has_rtr != self.peer_to_peer {
            return Err(Code::NO_MATCHING_RTR);
        }
        Ok(negotiated)
    }

    fn check(&self, enhanced: bool) -> Result<()> {
        let depth = self.depths.incoming.max(self.depths.outgoing);
        if depth > MAX_READ_DEPTH {
            let text = format!("a read depth of {depth} is above the limit of {MAX_READ_DEPTH}");
            return Err(Error::new(ErrorKind::LimitReached, text));
        }
        check_private_data(&self.private_data, enhanced)
    }
}

impl Negotiated {
    /// A Write is best, since it uses up nothing at the peer.
    pub(super) fn first_message(&self) -> Option<ReadyToReceive> {
        match self.rtr {
            RtrKinds { write: true, .. } => Some(ReadyToReceive::Write),
            RtrKinds { send: true, .. } => Some(ReadyToReceive::Send),
            RtrKinds { read: true, .. } => Some(ReadyToReceive::Read),
            _ => None,
        }
    }
}

/// The Reply that turns `request` down, and tells the depths that this end has in mind.
pub(crate) fn reject(request: &StartupFrame, offer: &Offer) -> Result<StartupFrame> {
    offer.check(request.enhanced.is_some())?;
    let enhanced = request.enhanced.map(|word| EnhancedWord {
        ird: word.ord.map(|_| offer.depths.incoming),
        ord: word.ird.map(|_| offer.depths.outgoing),
        ..word
    });
    Ok(StartupFrame { reject: true, ..offer.frame(enhanced, false) })
}

fn check_private_data(data: &[u8], enhanced: bool) -> Result<()> {
    let (limit, revision) =
        if enhanced { (MAX_ENHANCED_PRIVATE_DATA, 2) } else { (MAX_PRIVATE_DATA, 1) };
    if data.len() > limit {
        let len = data.len();
        let text = format!(
            "{len} bytes of private data are above the limit of {limit} at MPA revision {revision}"
        );
        return Err(Error::new(ErrorKind::LimitReached, text));
    }
    Ok(())
}
