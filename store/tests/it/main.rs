//! One suite for every store.

#![allow(clippy::unwrap_used)]

mod errors;
mod health;
mod insight;
mod ledger;
mod operations;
mod pooler;
mod records;
mod replicas;
mod secrets;
mod stacks;
mod support;
mod upgrades;
