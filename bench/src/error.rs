//! How a measurement fails.

/// An error is a sentence for the user, perhaps with a program's output after it.
pub type Result<T> = std::result::Result<T, String>;
