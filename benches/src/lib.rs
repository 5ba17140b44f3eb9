//! Benchmarks of transom beside its peers.
