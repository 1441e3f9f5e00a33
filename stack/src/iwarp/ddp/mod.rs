//! DDP (RFC 5041): cutting messages into segments, and checking where a segment may land.

pub(crate) mod coverage;
pub(crate) mod placement;
pub(crate) mod segmenter;
