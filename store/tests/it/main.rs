//! One suite for every store.

#![allow(clippy::unwrap_used)]

mod insight;
mod stacks;
mod support;
