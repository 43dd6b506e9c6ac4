//! What the console asks of the store.
