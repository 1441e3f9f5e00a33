//! Debian's own RDMA programs, and some of ours in C, under `placewire run`.

mod calls;
mod drop_in;
mod extensions;
mod fabric;
mod lifetime;
mod memory;
mod mpi;
mod multipath;
mod observing;
mod perftest;
mod pyverbs;
mod rig;
mod run;
mod testing;
mod tools;
mod unprivileged;
mod work;
