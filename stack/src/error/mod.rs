//! The one error type, whose text is a sentence with the cause.

mod terminate;
mod violation;

use std::sync::Arc;
use std::{fmt, io};

pub use self::terminate::Terminate;
pub(crate) use self::violation::Violation;

/// The result of a call into this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The kinds of failure that a program may want to tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument makes no sense, or the object is in the wrong state for the call.
    InvalidInput,
    /// A limit on connections, regions or sizes would be passed.
    LimitReached,
    /// A work queue or its completion queue is full. Post again once work has completed and
    /// been polled.
    QueueFull,
    /// The process lacks a privilege.
    PermissionDenied,
    /// The transport that was asked for cannot work here.
    Unsupported,
    /// The port, the interface's queues, the pcap file or the STag is taken.
    InUse,
    /// The address is not one of this host's.
    AddressNotAvailable,
    /// No working path leads to the peer.
    Unreachable,
    /// Nothing listens at the address.
    Refused,
    /// The peer's program rejected the connection. See [`Error::private_data`].
    Rejected,
    /// The peer did not answer in time.
    TimedOut,
    /// The peer did not start the connection as iWARP requires, or broke the rules of DDP over SCTP.
    Protocol,
    /// The connection was reset, aborted, or closed in the middle of a message.
    ConnectionLost,
    /// This end found a fault, and sent a Terminate. See [`Error::terminate`].
    TerminateSent,
    /// The peer found a fault, and sent a Terminate. See [`Error::terminate`].
    TerminateReceived,
    /// Local memory named by a [`Span`](crate::Span) is not registered for this use.
    LocalProtection,
    /// The work was not carried out, because its connection ended. The text says why it ended.
    Flushed,
    /// Any other failure of the operating system.
    System,
}

/// Why a call, a piece of work or a connection failed. Cheap to clone.
///
/// It converts to an [`io::Error`] of the nearest kind, which holds it.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    cause: Cause,
}

#[derive(Clone)]
enum Cause {
    /// For errors of the data path, which must not allocate.
    Fixed(&'static str),
    Detailed(Arc<Details>),
}

#[derive(Default)]
struct Details {
    text: String,
    terminate: Option<Terminate>,
    private_data: Option<Vec<u8>>,
}

impl Error {
    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The Terminate message that ended the connection, if one did.
    pub fn terminate(&self) -> Option<&Terminate> {
        self.details()?.terminate.as_ref()
    }

    /// What the peer sent with its rejection, if the kind is [`ErrorKind::Rejected`].
    pub fn private_data(&self) -> Option<&[u8]> {
        self.details()?.private_data.as_deref()
    }

    pub(crate) fn new(kind: ErrorKind, text: impl Into<String>) -> Self {
        Self::detailed(kind, Details { text: text.into(), ..Details::default() })
    }

    pub(crate) const fn fixed(kind: ErrorKind, text: &'static str) -> Self {
        Self { kind, cause: Cause::Fixed(text) }
    }

    pub(crate) fn invalid(text: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, text)
    }

    pub(crate) fn terminated(kind: ErrorKind, text: String, terminate: Terminate) -> Self {
        Self::detailed(kind, Details { text, terminate: Some(terminate), private_data: None })
    }

    pub(crate) fn rejected(text: String, private_data: Vec<u8>) -> Self {
        let details = Details { text, terminate: None, private_data: Some(private_data) };
        Self::detailed(ErrorKind::Rejected, details)
    }

    /// The error of work that was flushed because of `cause`, or by an orderly close.
    pub(crate) fn flushed(cause: Option<&Error>) -> Self {
        let Some(cause) = cause else {
            return Self::fixed(ErrorKind::Flushed, "flushed, because the connection was closed");
        };
        let text = format!("flushed, because {cause}");
        let details = Details { text, terminate: cause.terminate().cloned(), private_data: None };
        Self::detailed(ErrorKind::Flushed, details)
    }

    /// The failures of the tries at each address of a name.
    pub(crate) fn of_all(mut failures: Vec<Self>) -> Self {
        if failures.len() < 2 {
            return failures.pop().unwrap_or(Self::invalid("there is no address to try"));
        }
        // Most hosts have no route to some address, which tells the least.
        let mut kinds = failures.iter().map(Self::kind);
        let kind =
            kinds.find(|kind| *kind != ErrorKind::Unreachable).unwrap_or(ErrorKind::Unreachable);
        Self::new(kind, Vec::from_iter(failures.iter().map(Self::to_string)).join("; and "))
    }

    /// A failed system call. `attempt` completes "cannot ...".
    pub(crate) fn system(attempt: impl fmt::Display, error: impl Into<io::Error>) -> Self {
        let error = error.into();
        let cause = match error.raw_os_error() {
            Some(libc::EADDRINUSE) => "the port is in use; stop its owner or choose another".into(),
            Some(libc::EADDRNOTAVAIL) => "this host does not have that address".into(),
            Some(libc::ENETUNREACH | libc::EHOSTUNREACH) => "no route leads there".into(),
            Some(libc::EMFILE) => "the process has too many open files; raise `ulimit -n`".into(),
            _ => error.to_string(),
        };
        Self::new(ErrorKind::of(error.kind()), format!("cannot {attempt}: {cause}"))
    }

    fn detailed(kind: ErrorKind, details: Details) -> Self {
        Self { kind, cause: Cause::Detailed(Arc::new(details)) }
    }

    fn details(&self) -> Option<&Details> {
        match &self.cause {
            Cause::Fixed(_) => None,
            Cause::Detailed(details) => Some(details),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match &self.cause {
            Cause::Fixed(text) => text,
            Cause::Detailed(details) => &details.text,
        })
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind)
    }
}

impl std::error::Error for Error {}

const SYSTEM_KINDS: [(ErrorKind, io::ErrorKind); 11] = [
    (ErrorKind::InvalidInput, io::ErrorKind::InvalidInput),
    (ErrorKind::PermissionDenied, io::ErrorKind::PermissionDenied),
    (ErrorKind::Unsupported, io::ErrorKind::Unsupported),
    (ErrorKind::InUse, io::ErrorKind::AddrInUse),
    (ErrorKind::InUse, io::ErrorKind::ResourceBusy),
    (ErrorKind::AddressNotAvailable, io::ErrorKind::AddrNotAvailable),
    (ErrorKind::Unreachable, io::ErrorKind::HostUnreachable),
    (ErrorKind::Unreachable, io::ErrorKind::NetworkUnreachable),
    (ErrorKind::Refused, io::ErrorKind::ConnectionRefused),
    (ErrorKind::TimedOut, io::ErrorKind::TimedOut),
    (ErrorKind::ConnectionLost, io::ErrorKind::ConnectionReset),
];

impl ErrorKind {
    pub(crate) fn of(kind: io::ErrorKind) -> Self {
        SYSTEM_KINDS.iter().find(|pair| pair.1 == kind).map_or(Self::System, |pair| pair.0)
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let pair = SYSTEM_KINDS.iter().find(|pair| pair.0 == error.kind);
        Self::new(pair.map_or(io::ErrorKind::Other, |pair| pair.1), error)
    }
}
