//! Memory that the stack manages itself.

pub(crate) mod ring;
