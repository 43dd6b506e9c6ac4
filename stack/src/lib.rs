//! Templates, plans, apply and rollback, addons and registered types.
