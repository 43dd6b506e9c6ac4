-- `lease_until` is set while an apply or a destroy is not over.
CREATE TABLE stacks (
    id          TEXT COLLATE "C" PRIMARY KEY,
    version     BIGINT NOT NULL,
    state       BYTEA NOT NULL,
    lease_until BIGINT
);
CREATE INDEX stacks_by_lease ON stacks (lease_until) WHERE lease_until IS NOT NULL;

-- A stack's resources and documents, at sequence 0, and its events. An empty state is a removal.
CREATE TABLE stack_parts (
    id       TEXT COLLATE "C" PRIMARY KEY,
    version  BIGINT NOT NULL,
    state    BYTEA NOT NULL,
    stack    TEXT COLLATE "C" NOT NULL,
    sequence BIGINT NOT NULL
);
CREATE INDEX stack_parts_by_stack ON stack_parts (stack, sequence);

-- Services, functions, registered types and registrations.
CREATE TABLE hosted (
    id      TEXT COLLATE "C" PRIMARY KEY,
    version BIGINT NOT NULL,
    state   BYTEA NOT NULL,
    shelf   TEXT COLLATE "C" NOT NULL
);
CREATE INDEX hosted_by_shelf ON hosted (shelf);

CREATE TABLE packages (
    id    TEXT COLLATE "C" NOT NULL,
    piece BIGINT NOT NULL,
    bytes BYTEA NOT NULL,
    PRIMARY KEY (id, piece)
);
