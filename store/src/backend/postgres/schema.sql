-- A store's tables and functions. They are made in one transaction, with the store's schema as the search path.
-- Each call of a function is one round trip and one transaction.

CREATE TABLE store (format integer NOT NULL);
COMMENT ON TABLE store IS 'bodycut';

-- A key that is too long for an index is cut short and given a hash. `whole_key` then has all of it.
-- Free room in a page lets a row change with no new index entry.
CREATE TABLE rows (key bytea PRIMARY KEY, whole_key bytea, value bytea NOT NULL)
    WITH (fillfactor = 80, autovacuum_vacuum_scale_factor = 0.05);

-- Blocks are compressed already, and one that fits a page is cheapest there.
CREATE TABLE blocks (number bigint PRIMARY KEY, value bytea NOT NULL)
    WITH (toast_tuple_target = 8160, autovacuum_vacuum_scale_factor = 0.05, toast.autovacuum_vacuum_scale_factor = 0.05);
ALTER TABLE blocks ALTER value SET STORAGE EXTERNAL;

-- Each connection's latest commit, by which one that is sent again is known.
CREATE TABLE writers (writer bigint PRIMARY KEY, serial bigint NOT NULL, seen timestamptz NOT NULL DEFAULT now())
    WITH (fillfactor = 50);

CREATE SEQUENCE ids;

-- Reads rows, blocks and ranges of blocks at one moment, and hands out new ids.
-- First it takes `locks`, which stay until a commit or a release, or until their holder has stalled.
CREATE FUNCTION gather(
    me bigint, locks bigint[], keys bytea[], numbers bigint[], starts bigint[], ends bigint[], new_ids integer
) RETURNS TABLE (found_key bytea, found_number bigint, found_value bytea)
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    IF cardinality(locks) > 0 THEN
        PERFORM set_config('idle_session_timeout', '15s', false);
        PERFORM pg_advisory_lock(id) FROM unnest(locks) id;
    END IF;
    RETURN QUERY
        SELECT coalesce(whole_key, key), NULL::bigint, value FROM rows WHERE key = ANY (keys)
        UNION ALL
        SELECT NULL, number, value FROM blocks WHERE number = ANY (numbers)
        UNION ALL
        SELECT NULL, number, value FROM unnest(starts, ends) span (low, high)
            JOIN blocks ON number >= low AND number < high;
    IF new_ids > 0 THEN
        RETURN QUERY SELECT NULL::bytea, nextval('ids'), NULL::bytea FROM generate_series(1, new_ids);
        -- A sequence alone does not wait for the log, so after a crash it could give the same ids again.
        INSERT INTO writers VALUES (me, 0) ON CONFLICT (writer) DO UPDATE SET seen = now();
    END IF;
END $$;

CREATE FUNCTION release() RETURNS void LANGUAGE sql AS $$
    SELECT pg_advisory_unlock_all();
    SELECT set_config('idle_session_timeout', '0', false);
$$;

-- Makes the writes if all is as expected, and returns whether they are made. A null value is no value.
-- The locks are sorted, so no two commits wait for each other in a circle.
CREATE FUNCTION land(
    me bigint, my_serial bigint, locks bigint[], are_shared boolean[], holds_locks boolean,
    expected_keys bytea[], expected_rows bytea[], expected_numbers bigint[], expected_blocks bytea[],
    keys bytea[], whole_keys bytea[], row_values bytea[], numbers bigint[], block_values bytea[]
) RETURNS boolean
LANGUAGE plpgsql SET search_path FROM CURRENT SET lock_timeout = '500ms' AS $$
BEGIN
    PERFORM CASE WHEN is_shared THEN pg_advisory_xact_lock_shared(id) ELSE pg_advisory_xact_lock(id) END
        FROM unnest(locks, are_shared) wanted (id, is_shared);
    IF holds_locks THEN
        PERFORM release();
    END IF;
    IF EXISTS (SELECT FROM writers WHERE writer = me AND serial >= my_serial) THEN
        RETURN true;
    END IF;
    IF EXISTS (
        SELECT FROM unnest(expected_keys, expected_rows) expected (key, value)
            WHERE expected.value IS DISTINCT FROM (SELECT value FROM rows WHERE key = expected.key)
        UNION ALL
        SELECT FROM unnest(expected_numbers, expected_blocks) expected (number, value)
            WHERE expected.value IS DISTINCT FROM (SELECT value FROM blocks WHERE number = expected.number)
    ) THEN
        RETURN false;
    END IF;

    WITH
        new_rows AS (SELECT * FROM unnest(keys, whole_keys, row_values) given (key, whole_key, value)),
        new_blocks AS NOT MATERIALIZED (SELECT * FROM unnest(numbers, block_values) given (number, value)),
        deleted_rows AS (DELETE FROM rows WHERE key = ANY (ARRAY(SELECT key FROM new_rows WHERE value IS NULL))),
        deleted_blocks AS (
            DELETE FROM blocks WHERE number = ANY (ARRAY(SELECT number FROM new_blocks WHERE value IS NULL))
        ),
        written_rows AS (
            INSERT INTO rows SELECT * FROM new_rows WHERE value IS NOT NULL
                ON CONFLICT (key) DO UPDATE SET value = excluded.value
        ),
        written_blocks AS (
            INSERT INTO blocks SELECT * FROM new_blocks WHERE value IS NOT NULL
                ON CONFLICT (number) DO UPDATE SET value = excluded.value
        )
    INSERT INTO writers VALUES (me, my_serial) ON CONFLICT (writer) DO UPDATE SET serial = my_serial, seen = now();

    IF my_serial = 1 THEN
        DELETE FROM writers WHERE writer = ANY (
            ARRAY(SELECT writer FROM writers WHERE seen < now() - interval '1 day' FOR UPDATE SKIP LOCKED)
        );
    END IF;
    RETURN true;
END $$;
