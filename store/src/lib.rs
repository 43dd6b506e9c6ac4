//! Operations, the ledger and dead letters, on SQLite and PostgreSQL.
