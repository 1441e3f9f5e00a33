//! The ways in which a peer can break the rules of DDP over SCTP.

use crate::limits::MAX_PRIVATE_DATA;

/// How an SCTP peer fell short of RFC 5043.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Violation {
    #[error("its SCTP association does not announce DDP")]
    NoAdaptation,
    #[error("its SCTP association has no stream left")]
    NoStream,
    #[error("it sent an SCTP chunk whose payload protocol is not DDP's")]
    Protocol,
    #[error("it sent an SCTP chunk of an impossible length")]
    Length,
    #[error("it sent an unknown session control function")]
    Function,
    #[error("it sent more than {MAX_PRIVATE_DATA} bytes of private data")]
    PrivateData,
    #[error("it sent an SCTP chunk that does not fit the session's state")]
    Sequence,
    #[error("it sent a DDP sequence number twice, or far out of turn")]
    Number,
    #[error("it left a gap in the DDP sequence numbers, with too many control chunks behind it")]
    Gap,
}
