//! Gives every crate the same dependency features, so that they are built once.
