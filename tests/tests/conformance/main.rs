//! The library against the RFCs, packet by packet.
//!
//! The library runs over AF_XDP at one end of a veth pair, and the scripted peer on the kernel's
//! TCP at the other. Expected bytes come from the RFCs. docs/conformance.md is the index.

mod guards;
mod rig;

mod closing;
mod enhanced;
mod extensions;
mod framing;
mod index;
mod limits;
mod lower_layers;
mod messages;
mod ordering;
mod protection;
mod queues;
mod startup;
mod terminates;
mod two_ends;
mod unruly_peers;
