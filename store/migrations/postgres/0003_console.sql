-- When the outcome was recorded. It has no index: traffic is counted by time of arrival.
ALTER TABLE ledger_requests ADD COLUMN finished_at BIGINT;

-- Each worker's latest heartbeat. `state` is encrypted.
CREATE TABLE workers (
    id      TEXT COLLATE "C" PRIMARY KEY,
    state   BYTEA NOT NULL,
    seen_at BIGINT NOT NULL
);
CREATE INDEX workers_by_time ON workers (seen_at);

-- What became of the requests that arrived in ten seconds. A cache, filled while someone looks.
CREATE TABLE traffic (
    starts_at BIGINT PRIMARY KEY,
    tally     TEXT NOT NULL
);

-- Operators' actions that change nothing in a request, and so are kept beside it.
CREATE TABLE operator_notes (
    id         TEXT COLLATE "C" PRIMARY KEY,
    request    TEXT COLLATE "C" NOT NULL,
    action     TEXT NOT NULL,
    caller     TEXT NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE INDEX operator_notes_by_request ON operator_notes (request, created_at);
CREATE INDEX operator_notes_by_time ON operator_notes (created_at);
