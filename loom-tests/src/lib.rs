//! Loom models of the shipped code. Run them with `cargo loom`.
