-- Each list of encryption keys that a process has used: the keys' ids, with commas between.
CREATE TABLE key_rings (
    ids           TEXT PRIMARY KEY,
    used_at       INTEGER NOT NULL,
    running_until INTEGER NOT NULL
) STRICT;
