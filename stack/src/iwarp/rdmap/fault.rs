//! The one path by which a connection fails (RFC 5040 §7.1).

use std::net::SocketAddr;

use crate::iwarp::wire::code::Code;
use crate::stream::StreamError;
use crate::{Error, ErrorKind, Terminate};

/// A reason to abort a connection that has started.
#[derive(Debug)]
pub(super) enum Fault {
    /// The peer broke a rule, and is told.
    Found(Terminate),
    /// The peer says that we did.
    Reported(Terminate),
    /// Local work could not be done, and the peer is told that much.
    Local(Code, Error),
}

impl Fault {
    /// The error for the program, and the Terminate for the peer.
    pub(super) fn explain(self, peer: SocketAddr) -> (Error, Option<Terminate>) {
        let (kind, text, terminate) = match self {
            Self::Found(terminate) => {
                let text = format!("the connection to {peer} was terminated here: {terminate}");
                (ErrorKind::TerminateSent, text, terminate)
            }
            Self::Reported(terminate) => {
                let text = format!("{peer} terminated the connection: {terminate}");
                (ErrorKind::TerminateReceived, text, terminate)
            }
            Self::Local(code, error) => {
                let text = format!("the connection to {peer} was terminated here: {error}");
                (error.kind(), text, Terminate::new(code))
            }
        };
        // A Terminate is never answered with another (RFC 5040 §5.4).
        let terminate_message = (kind != ErrorKind::TerminateReceived).then(|| terminate.clone());
        (Error::terminated(kind, text, terminate), terminate_message)
    }
}

impl StreamError {
    /// In words, for a stream that was open or was still connecting.
    pub(crate) fn explain(self, peer: SocketAddr, was_open: bool) -> Error {
        let (kind, cause) = match self {
            Self::Refused => {
                (ErrorKind::Refused, "connection refused; is a listener running there?".into())
            }
            Self::Reset => (ErrorKind::ConnectionLost, "the peer reset it".into()),
            Self::TimedOut if was_open => {
                (ErrorKind::TimedOut, "timed out, as the peer stopped answering".into())
            }
            Self::TimedOut => (
                ErrorKind::TimedOut,
                "timed out with no answer; check the address and any firewall".into(),
            ),
            Self::Unreachable(why) => (ErrorKind::Unreachable, why.to_string()),
            Self::Ipsec => {
                (ErrorKind::ConnectionLost, "a new IPsec policy covers it; connect again".into())
            }
            Self::MemoryLost => {
                (ErrorKind::LocalProtection, "posted memory was unmapped or protected".into())
            }
            Self::Sctp(violation) => (ErrorKind::Protocol, violation.to_string()),
            Self::Scribbled => {
                (ErrorKind::Protocol, "the peer has garbled the memory that it shares".into())
            }
            Self::NotShared => (
                ErrorKind::Unsupported,
                "the listener did not take shared memory; NAT may be in the way, or it is at a limit"
                    .into(),
            ),
            Self::Other(kind) => (ErrorKind::of(kind), kind.to_string()),
        };
        let what = if was_open { "lost the connection" } else { "cannot connect" };
        Error::new(kind, format!("{what} to {peer}: {cause}"))
    }
}
