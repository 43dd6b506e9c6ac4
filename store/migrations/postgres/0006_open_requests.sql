-- The ledger gets a table for each kind of row:
--
--   open_requests    Few, and written at every step. Its three indexes are the schedule.
--   request_history  Many, and written once, by the commit that finishes them. Lists search it.
--   resources        One for each resource. Its version guards every change to its requests.
--
-- `logical_id`, `physical_id` and the new columns of `resources` are NULL in rows from before this
-- migration, since only a process with the keys can read them out of `state`.

CREATE TABLE open_requests (
    id                    TEXT COLLATE "C" PRIMARY KEY,
    state                 BYTEA NOT NULL,
    request               BYTEA,
    direct                BIGINT NOT NULL,
    queue                 TEXT COLLATE "C" NOT NULL,
    request_id            TEXT COLLATE "C" NOT NULL,
    stack_id              TEXT COLLATE "C" NOT NULL,
    stack_name            TEXT COLLATE "C",
    logical_id            TEXT COLLATE "C",
    physical_id           TEXT COLLATE "C",
    resource_type         TEXT COLLATE "C" NOT NULL,
    status                TEXT COLLATE "C" NOT NULL,
    created_at            BIGINT NOT NULL,
    deadline_at           BIGINT NOT NULL,
    finished_at           BIGINT,
    -- Its weight, a space, and the address of its handler.
    lane                  TEXT COLLATE "C" NOT NULL,
    -- waiting, parked, running or replying. A worker's sweep makes it `waiting` once `run_at` has come.
    phase                 TEXT COLLATE "C" NOT NULL,
    -- When it is due for a slot, for an answer from a worker of its queue, and for one from any worker.
    run_at                BIGINT,
    answer_at             BIGINT NOT NULL,
    rescue_at             BIGINT NOT NULL,
    -- Until then, one worker has picked it and the others pass it by. Every commit clears them.
    run_reserved_until    BIGINT NOT NULL DEFAULT 0,
    answer_reserved_until BIGINT NOT NULL DEFAULT 0
) WITH (toast_tuple_target = 8160, autovacuum_vacuum_scale_factor = 0.05);
ALTER TABLE open_requests ALTER state SET STORAGE EXTERNAL, ALTER request SET STORAGE EXTERNAL;
CREATE INDEX open_requests_to_run ON open_requests (queue, lane, deadline_at) WHERE phase = 'waiting';
CREATE INDEX open_requests_to_wake ON open_requests (run_at) WHERE phase IN ('parked', 'running');
CREATE INDEX open_requests_to_answer ON open_requests (answer_at);

-- In the order in which a commit takes them, so that one of an older worker cannot deadlock with this.
ALTER TABLE ledger_resources RENAME TO resources;
ALTER TABLE ledger_requests RENAME TO request_history;

INSERT INTO open_requests (
    id, state, request, direct, queue, request_id, stack_id, stack_name, resource_type, status,
    created_at, deadline_at, finished_at, lane, phase, run_at, answer_at, rescue_at
)
SELECT
    id, state, request, direct, queue, request_id, stack_id, stack_name, resource_type, status,
    created_at, deadline_at, finished_at, '0 ' || resource_type,
    CASE WHEN run_at IS NULL THEN 'replying' ELSE 'parked' END, run_at, COALESCE(send_at, rescue_at), rescue_at
FROM request_history WHERE rescue_at IS NOT NULL;
DELETE FROM request_history WHERE rescue_at IS NOT NULL;

DROP TRIGGER finished ON request_history;
DROP INDEX ledger_requests_to_run;
DROP INDEX ledger_requests_to_send;
DROP INDEX ledger_requests_to_rescue;
DROP INDEX ledger_requests_at_rest_by_deadline;
DROP INDEX ledger_requests_at_rest_by_id;
DROP INDEX ledger_requests_at_rest_by_time;
DROP INDEX ledger_requests_at_rest_by_stack;
DROP INDEX ledger_requests_at_rest_by_stack_name;
DROP INDEX ledger_requests_at_rest_by_type;
DROP INDEX ledger_requests_at_rest_failed;
ALTER TABLE request_history DROP COLUMN version;
ALTER TABLE request_history DROP COLUMN run_at;
ALTER TABLE request_history DROP COLUMN send_at;
ALTER TABLE request_history DROP COLUMN rescue_at;
ALTER TABLE request_history ADD COLUMN logical_id TEXT COLLATE "C";
ALTER TABLE request_history ADD COLUMN physical_id TEXT COLLATE "C";

CREATE INDEX request_history_by_deadline ON request_history (deadline_at);
CREATE INDEX request_history_by_id ON request_history (request_id) WHERE direct = 1;
CREATE INDEX request_history_by_time ON request_history (created_at) WHERE direct = 1;
CREATE INDEX request_history_by_stack ON request_history (stack_id, created_at) WHERE direct = 1;
CREATE INDEX request_history_by_stack_name ON request_history (stack_name, created_at)
    WHERE direct = 1 AND stack_name IS NOT NULL;
CREATE INDEX request_history_by_type ON request_history (resource_type, created_at) WHERE direct = 1;
CREATE INDEX request_history_failed ON request_history (created_at) WHERE direct = 1 AND status = 'FAILED';

-- A request is in exactly one of the two tables.
CREATE VIEW all_requests AS
    SELECT id, state, request FROM open_requests UNION ALL SELECT id, state, request FROM request_history;

ALTER TABLE resources ADD COLUMN stack_id TEXT COLLATE "C";
ALTER TABLE resources ADD COLUMN stack_name TEXT COLLATE "C";
ALTER TABLE resources ADD COLUMN logical_id TEXT COLLATE "C";
ALTER TABLE resources ADD COLUMN physical_id TEXT COLLATE "C";
ALTER TABLE resources ADD COLUMN resource_type TEXT COLLATE "C";
ALTER TABLE operations ADD COLUMN logical_id TEXT COLLATE "C";
ALTER TABLE operations ADD COLUMN physical_id TEXT COLLATE "C";

CREATE TRIGGER finished AFTER UPDATE ON open_requests FOR EACH ROW
    WHEN (NEW.direct = 1 AND OLD.status <> NEW.status) EXECUTE FUNCTION notify_request_finished();

-- A process from before this migration checks the version only as it starts. One that runs already learns it here.
CREATE FUNCTION refuse_older_stackhand() RETURNS boolean LANGUAGE plpgsql STABLE AS
    $$ BEGIN RAISE EXCEPTION 'the store has a schema that this Stackhand is too old for; upgrade it'; END $$;
CREATE VIEW ledger_requests AS
    SELECT *, 0::bigint AS version, answer_at AS send_at FROM open_requests WHERE refuse_older_stackhand();
