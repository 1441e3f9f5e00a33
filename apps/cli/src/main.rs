//! The `placewire` program.

fn main() {}
