//! The HTTP API, the outbox and the correlator.
