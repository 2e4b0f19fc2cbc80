-- Store format 1. docs/store.md explains each table.

CREATE TABLE sessions (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,  -- never reused: blocks name it
    tenant      TEXT NOT NULL,
    name        TEXT NOT NULL,
    is_traced   INTEGER NOT NULL DEFAULT 0,
    calls       INTEGER NOT NULL DEFAULT 0,
    bodies      INTEGER NOT NULL DEFAULT 0,
    wire        INTEGER NOT NULL DEFAULT 0,
    last_number INTEGER NOT NULL DEFAULT 0,         -- the highest id that is a number
    updated     INTEGER NOT NULL DEFAULT 0,         -- Unix seconds
    UNIQUE (tenant, name)
);

-- A pool is one pack/1 session.
CREATE TABLE pools (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,    -- never reused: other processes cache by it
    tenant    TEXT NOT NULL,
    shared_by TEXT,                                 -- the group whose sessions may join it
    state     INTEGER NOT NULL DEFAULT 0,           -- 0 open, 1 closed, 2 holds removed bodies
    records   INTEGER NOT NULL DEFAULT 0,
    text_len  INTEGER NOT NULL DEFAULT 0,
    stored    INTEGER NOT NULL DEFAULT 0,           -- the bytes of its blocks
    loose     INTEGER NOT NULL DEFAULT 0,           -- blocks written since it was last sealed
    rank      INTEGER NOT NULL DEFAULT 0            -- above that of its donor
);
CREATE INDEX shared_pools ON pools (tenant, shared_by) WHERE shared_by IS NOT NULL AND state = 0;
CREATE INDEX loose_pools ON pools (id) WHERE loose > 0;

-- The pools that hold a session's bodies, in order.
CREATE TABLE holdings (
    session  INTEGER NOT NULL,
    position INTEGER NOT NULL,
    pool     INTEGER NOT NULL,
    records  INTEGER NOT NULL DEFAULT 0,
    text_len INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (session, position)
) WITHOUT ROWID;
CREATE INDEX holdings_by_pool ON holdings (pool);

CREATE TABLE blocks (
    id           INTEGER PRIMARY KEY AUTOINCREMENT, -- never reused: a changed block is a new row
    pool         INTEGER NOT NULL,
    text_start   INTEGER NOT NULL,
    text_len     INTEGER NOT NULL,
    first_record INTEGER NOT NULL,
    records      INTEGER NOT NULL,
    records_end  INTEGER NOT NULL,                  -- the pool's length after its last record
    is_full      INTEGER NOT NULL,
    level        INTEGER NOT NULL,                  -- of zstd
    donor        INTEGER,                           -- the pool whose text is the zstd prefix
    donor_len    INTEGER NOT NULL,
    catalog      BLOB NOT NULL,
    text         BLOB NOT NULL
);
CREATE INDEX blocks_by_pool ON blocks (pool, text_start);
CREATE INDEX blocks_by_donor ON blocks (donor) WHERE donor IS NOT NULL;

-- Sketches of how pools begin, for finding a donor.
CREATE TABLE marks (
    tenant TEXT NOT NULL,
    mark   INTEGER NOT NULL,
    pool   INTEGER NOT NULL,
    PRIMARY KEY (tenant, mark)
) WITHOUT ROWID;

-- How much of each log has landed.
CREATE TABLE sources (
    path    BLOB NOT NULL,
    session INTEGER NOT NULL,
    is_home INTEGER NOT NULL,                       -- the session is named after this path
    bodies  INTEGER NOT NULL,
    digest  INTEGER NOT NULL,
    PRIMARY KEY (path, session)
) WITHOUT ROWID;

-- The session of each run's post, for patches that do not name it.
CREATE TABLE routes (
    tenant  TEXT NOT NULL,
    run     BLOB NOT NULL,                          -- 16 bytes for a UUID, or else text
    session INTEGER NOT NULL,
    PRIMARY KEY (tenant, run)
) WITHOUT ROWID;
