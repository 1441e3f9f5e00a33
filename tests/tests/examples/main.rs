//! The example programs, and the commands and programs of the README and the tutorial.
//!
//! The ignored tests build from a fresh clone, which takes minutes: `make test-manual` runs them.

mod clone;
mod names;
mod pages;
mod programs;
mod reader;
