//! The manual against the binary.
