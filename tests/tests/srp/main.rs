//! `placewire srp`, against Linux's initiator and against our own.

mod data;
mod endurance;
mod faults;
mod identity;
mod linux;
mod malformed;
mod rig;
mod slow_disk;
mod usage;
mod write_back;
