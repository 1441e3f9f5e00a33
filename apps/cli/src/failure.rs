//! Why a command failed, and the exit status that goes with it.

use std::fmt;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Debug)]
pub struct Failure {
    pub status: u8,
    /// One sentence, or nothing if nobody is left to read it.
    pub cause: String,
    /// That of the library's error, where [`Failure::of_input`] has kept it.
    pub kind: Option<placewire::ErrorKind>,
}

impl Failure {
    /// The command could not do its job: status 1.
    pub fn new(cause: impl fmt::Display) -> Self {
        Self { status: 1, cause: cause.to_string(), kind: None }
    }

    /// The command line is wrong: status 2.
    pub fn usage(cause: impl fmt::Display) -> Self {
        Self { status: 2, cause: cause.to_string(), kind: None }
    }

    /// For a call whose arguments are the user's own, so that invalid input is wrong usage.
    pub fn of_input(error: placewire::Error) -> Self {
        let status = if error.kind() == placewire::ErrorKind::InvalidInput { 2 } else { 1 };
        Self { status, cause: error.to_string(), kind: Some(error.kind()) }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)
    }
}

impl<E: std::error::Error> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::new(error)
    }
}

/// For a failure to connect. It adds the reason that a listener gave for its rejection.
pub fn with_reason(error: placewire::Error) -> Failure {
    match error.private_data() {
        None | Some([]) => Failure::of_input(error),
        Some(reason) => Failure::new(format_args!("{error}: {}", String::from_utf8_lossy(reason))),
    }
}
