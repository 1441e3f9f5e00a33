//! What the program holds, and the registry that leads from one object to another. Nothing here
//! starts the endpoint or waits.

pub mod cm_channel;
pub mod cm_id;
pub mod completions;
pub mod context;
pub mod device;
pub mod domain;
pub mod queue_pair;
pub mod registry;
pub mod shared_receives;
pub mod status;
