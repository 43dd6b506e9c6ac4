-- Each list of encryption keys that a process has used: the keys' ids, with commas between.
-- A worker or a dispatcher keeps `running_until` ahead of the clock.
CREATE TABLE key_rings (
    ids           TEXT COLLATE "C" PRIMARY KEY,
    used_at       BIGINT NOT NULL,
    running_until BIGINT NOT NULL
);
