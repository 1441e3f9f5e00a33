//! `placewire srp`, against Linux's initiator and against our own.

mod data;
mod endurance;
mod faults;
mod identity;
mod linux;
mod luns;
mod malformed;
mod resize;
mod rig;
mod slow_disk;
mod stat;
mod usage;
mod write_back;
