//! What the program holds, and the registry that leads from one object to another. Nothing here
//! starts the endpoint or waits.

pub mod address;
pub mod cm_channel;
pub mod cm_id;
pub mod completions;
pub mod context;
pub mod datagrams;
pub mod device;
pub mod domain;
pub mod numbers;
pub mod port;
pub mod queue_pair;
pub mod registry;
pub mod requests;
pub mod shared_receives;
pub mod status;
