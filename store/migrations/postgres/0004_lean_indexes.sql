-- A row is written three times on its way, and each time into every index that covers it. So the
-- indexes for lists cover only rows that have come to rest. The others are few, and found by when they are due.
-- An operator may have built them ahead, with CONCURRENTLY.

CREATE INDEX IF NOT EXISTS operations_open
    ON operations (created_at) WHERE expire_at IS NOT NULL;
CREATE INDEX IF NOT EXISTS operations_at_rest_by_time
    ON operations (created_at) WHERE expire_at IS NULL;
CREATE INDEX IF NOT EXISTS operations_at_rest_by_stack
    ON operations (stack_id, created_at) WHERE expire_at IS NULL;
CREATE INDEX IF NOT EXISTS operations_at_rest_by_stack_name
    ON operations (stack_name, created_at) WHERE expire_at IS NULL AND stack_name IS NOT NULL;
CREATE INDEX IF NOT EXISTS operations_at_rest_by_type
    ON operations (resource_type, created_at) WHERE expire_at IS NULL;
CREATE INDEX IF NOT EXISTS operations_at_rest_failed
    ON operations (created_at) WHERE expire_at IS NULL AND status = 'FAILED';

CREATE INDEX IF NOT EXISTS ledger_requests_at_rest_by_deadline
    ON ledger_requests (deadline_at) WHERE rescue_at IS NULL;
CREATE INDEX IF NOT EXISTS ledger_requests_at_rest_by_id
    ON ledger_requests (request_id) WHERE direct = 1 AND rescue_at IS NULL;
CREATE INDEX IF NOT EXISTS ledger_requests_at_rest_by_time
    ON ledger_requests (created_at) WHERE direct = 1 AND rescue_at IS NULL;
CREATE INDEX IF NOT EXISTS ledger_requests_at_rest_by_stack
    ON ledger_requests (stack_id, created_at) WHERE direct = 1 AND rescue_at IS NULL;
CREATE INDEX IF NOT EXISTS ledger_requests_at_rest_by_stack_name
    ON ledger_requests (stack_name, created_at) WHERE direct = 1 AND rescue_at IS NULL AND stack_name IS NOT NULL;
CREATE INDEX IF NOT EXISTS ledger_requests_at_rest_by_type
    ON ledger_requests (resource_type, created_at) WHERE direct = 1 AND rescue_at IS NULL;
CREATE INDEX IF NOT EXISTS ledger_requests_at_rest_failed
    ON ledger_requests (created_at) WHERE direct = 1 AND rescue_at IS NULL AND status = 'FAILED';

DROP INDEX operations_by_time;
DROP INDEX operations_by_stack;
DROP INDEX operations_by_stack_name;
DROP INDEX operations_by_type;
DROP INDEX operations_by_status;
DROP INDEX ledger_requests_by_deadline;
DROP INDEX ledger_requests_by_id;
DROP INDEX ledger_requests_by_time;
DROP INDEX ledger_requests_by_stack;
DROP INDEX ledger_requests_by_stack_name;
DROP INDEX ledger_requests_by_type;
DROP INDEX ledger_requests_by_status;

-- Ciphertext does not compress, and a row that fits its page is cheaper there than in a side table.
ALTER TABLE operations SET (toast_tuple_target = 8160),
    ALTER state SET STORAGE EXTERNAL, ALTER request SET STORAGE EXTERNAL;
ALTER TABLE ledger_requests SET (toast_tuple_target = 8160),
    ALTER state SET STORAGE EXTERNAL, ALTER request SET STORAGE EXTERNAL;

-- A batch's resources share a page, and all change at once. With room there, no index is touched.
ALTER TABLE ledger_resources SET (fillfactor = 35);
