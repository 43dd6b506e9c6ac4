-- Times are milliseconds since the Unix epoch. `state` and `request` are encrypted; every other
-- column is a copy of something in `state`, kept to find rows by.

CREATE TABLE operations (
    id            TEXT COLLATE "C" PRIMARY KEY,
    version       BIGINT NOT NULL,
    state         BYTEA NOT NULL,
    request       BYTEA,
    stack_id      TEXT COLLATE "C" NOT NULL,
    stack_name    TEXT COLLATE "C",
    resource_type TEXT COLLATE "C" NOT NULL,
    status        TEXT COLLATE "C" NOT NULL,
    created_at    BIGINT NOT NULL,
    publish_at    BIGINT,
    expire_at     BIGINT,
    finished_at   BIGINT
);
CREATE INDEX operations_by_time ON operations (created_at, id);
CREATE INDEX operations_by_stack ON operations (stack_id, created_at);
CREATE INDEX operations_by_stack_name ON operations (stack_name, created_at) WHERE stack_name IS NOT NULL;
CREATE INDEX operations_by_type ON operations (resource_type, created_at);
CREATE INDEX operations_by_status ON operations (status, created_at);
CREATE INDEX operations_to_publish ON operations (publish_at) WHERE publish_at IS NOT NULL;
CREATE INDEX operations_to_expire ON operations (expire_at) WHERE expire_at IS NOT NULL;

-- Every change to a request in the ledger moves its resource's version on.
CREATE TABLE ledger_resources (
    id          TEXT COLLATE "C" PRIMARY KEY,
    version     BIGINT NOT NULL,
    state       BYTEA NOT NULL,
    deadline_at BIGINT
) WITH (fillfactor = 70);
CREATE INDEX ledger_resources_by_deadline ON ledger_resources (deadline_at) WHERE deadline_at IS NOT NULL;

-- `direct` is 1 for a request that came from a cloud, and so has no row in `operations`.
CREATE TABLE ledger_requests (
    id            TEXT COLLATE "C" PRIMARY KEY,
    version       BIGINT NOT NULL,
    state         BYTEA NOT NULL,
    request       BYTEA,
    direct        BIGINT NOT NULL,
    queue         TEXT COLLATE "C" NOT NULL,
    request_id    TEXT COLLATE "C" NOT NULL,
    stack_id      TEXT COLLATE "C" NOT NULL,
    stack_name    TEXT COLLATE "C",
    resource_type TEXT COLLATE "C" NOT NULL,
    status        TEXT COLLATE "C" NOT NULL,
    created_at    BIGINT NOT NULL,
    deadline_at   BIGINT NOT NULL,
    run_at        BIGINT,
    send_at       BIGINT,
    rescue_at     BIGINT
);
CREATE INDEX ledger_requests_by_deadline ON ledger_requests (deadline_at);
CREATE INDEX ledger_requests_to_run ON ledger_requests (run_at) WHERE run_at IS NOT NULL;
CREATE INDEX ledger_requests_to_send ON ledger_requests (send_at) WHERE send_at IS NOT NULL;
CREATE INDEX ledger_requests_to_rescue ON ledger_requests (rescue_at) WHERE rescue_at IS NOT NULL;
CREATE INDEX ledger_requests_by_id ON ledger_requests (request_id) WHERE direct = 1;
CREATE INDEX ledger_requests_by_time ON ledger_requests (created_at, id) WHERE direct = 1;
CREATE INDEX ledger_requests_by_stack ON ledger_requests (stack_id, created_at) WHERE direct = 1;
CREATE INDEX ledger_requests_by_stack_name ON ledger_requests (stack_name, created_at) WHERE direct = 1;
CREATE INDEX ledger_requests_by_type ON ledger_requests (resource_type, created_at) WHERE direct = 1;
CREATE INDEX ledger_requests_by_status ON ledger_requests (status, created_at) WHERE direct = 1;

CREATE TABLE dead_letters (
    id         TEXT COLLATE "C" PRIMARY KEY,
    state      BYTEA NOT NULL,
    request    BYTEA NOT NULL,
    created_at BIGINT NOT NULL
);
CREATE INDEX dead_letters_by_time ON dead_letters (created_at, id);

-- Wakes whoever waits for a request, on every replica, in the commit that finishes it.
CREATE FUNCTION notify_operation_finished() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN PERFORM pg_notify('stackhand_finished', NEW.id); RETURN NULL; END $$;
CREATE TRIGGER finished AFTER UPDATE ON operations FOR EACH ROW
    WHEN (OLD.status <> NEW.status) EXECUTE FUNCTION notify_operation_finished();

CREATE FUNCTION notify_request_finished() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN PERFORM pg_notify('stackhand_finished', NEW.request_id); RETURN NULL; END $$;
CREATE TRIGGER finished AFTER UPDATE ON ledger_requests FOR EACH ROW
    WHEN (NEW.direct = 1 AND OLD.status <> NEW.status) EXECUTE FUNCTION notify_request_finished();
