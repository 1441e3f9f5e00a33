//! Memory that the network reads and writes, and who may touch it.

mod access;
mod buffer;
mod copy_only;
mod file;
mod guard;
mod loan;
mod pager;
pub(crate) mod pool;
pub(crate) mod records;
pub(crate) mod rings;
mod scatter;
mod span;
pub(crate) mod sums;
mod table;
mod timing;

pub use access::{Access, Grant};
pub(crate) use buffer::BufferStack;
pub use buffer::{Buffer, Buffers};
pub(crate) use copy_only::CopyOnly;
pub use file::MappedFile;
pub use guard::Guard;
pub(crate) use guard::Unmapped;
pub(crate) use loan::{Lender, Loan};
pub(crate) use pager::TURN as RESIDENT_FOR_A_TURN;
pub use scatter::ScatterList;
pub use span::Span;
pub(crate) use table::{Binding, Denied, RegionTable, Scope};
