//! What the fuzz targets do with their input. The peer's side is written with the lab's codec,
//! which shares nothing with the product's.

mod arena;
mod messages;
mod program;
mod script;
pub mod startup;
pub mod stream;
