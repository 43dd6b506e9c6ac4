-- `lease_until` is set while an apply or a destroy is not over.
CREATE TABLE stacks (
    id          TEXT PRIMARY KEY,
    version     INTEGER NOT NULL,
    state       BLOB NOT NULL,
    lease_until INTEGER
) STRICT;
CREATE INDEX stacks_by_lease ON stacks (lease_until) WHERE lease_until IS NOT NULL;

-- A stack's resources and documents, at sequence 0, and its events. An empty state is a removal.
CREATE TABLE stack_parts (
    id       TEXT PRIMARY KEY,
    version  INTEGER NOT NULL,
    state    BLOB NOT NULL,
    stack    TEXT NOT NULL,
    sequence INTEGER NOT NULL
) STRICT;
CREATE INDEX stack_parts_by_stack ON stack_parts (stack, sequence);

-- Services, functions, registered types and registrations.
CREATE TABLE hosted (
    id      TEXT PRIMARY KEY,
    version INTEGER NOT NULL,
    state   BLOB NOT NULL,
    shelf   TEXT NOT NULL
) STRICT;
CREATE INDEX hosted_by_shelf ON hosted (shelf);

CREATE TABLE packages (
    id    TEXT NOT NULL,
    piece INTEGER NOT NULL,
    bytes BLOB NOT NULL,
    PRIMARY KEY (id, piece)
) STRICT;
