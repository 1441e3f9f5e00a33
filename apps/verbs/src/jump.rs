//! The instruction by which a symbol that is defined in assembly leads to a Rust function.
//!
//! It is padded to 32 bytes. Open MPI, libfabric and UCX hook calls such as `mmap` by writing a longer jump
//! over the function's start, which would otherwise reach into the next function.

#[cfg(target_arch = "x86_64")]
macro_rules! jump {
    () => {
        "jmp {}; .fill 27, 1, 0xcc"
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! jump {
    () => {
        "b {}; .fill 7, 4, 0"
    };
}
