//! Benchmarks of placewire, alone and beside its peers.
