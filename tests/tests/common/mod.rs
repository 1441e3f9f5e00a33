//! What the suites that run the library on real links share.
#![allow(dead_code, unused_imports, unused_macros, reason = "each suite uses a part")]

mod ends;
mod pattern;

pub use ends::{End, Side, builder};
pub use pattern::{check, fill, patterned};

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
pub const GIB: usize = 1 << 30;

/// `usual`, or `full` if `LAB_FULL` is set: for runs that take too long to make every time.
pub fn scaled(usual: usize, full: usize) -> usize {
    if std::env::var_os("LAB_FULL").is_some() { full } else { usual }
}

/// Makes the tests `NAME::packet`, `NAME::xdp` and `NAME::kernel` of each function that takes a transport.
macro_rules! on_each_transport {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            #[test]
            fn packet() {
                super::$name(placewire::Transport::Packet);
            }

            #[test]
            fn xdp() {
                super::$name(placewire::Transport::Xdp);
            }

            #[test]
            fn kernel() {
                super::$name(placewire::Transport::Kernel);
            }
        }
    )*};
}
pub(crate) use on_each_transport;
