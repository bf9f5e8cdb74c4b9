"""The schema of the store's database, as the steps that lead to it."""

# Entry N takes a store from format N to N + 1. Never edit one that was released: add another.
MIGRATIONS = (
    """
    CREATE TABLE runs (run_id TEXT PRIMARY KEY, taskset TEXT UNIQUE, info TEXT NOT NULL, spent_usd REAL DEFAULT 0);
    CREATE TABLE traces (
        run_id TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
        trace_id TEXT NOT NULL, task_id TEXT, format TEXT, status TEXT, reward REAL,
        steps INTEGER, tool_calls INTEGER, screenshots INTEGER, error TEXT, workspace TEXT,
        PRIMARY KEY (run_id, trace_id)
    );
    CREATE TABLE analyses (
        analysis_id TEXT PRIMARY KEY,
        run_id TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
        agent TEXT NOT NULL, subject TEXT NOT NULL, trace_id TEXT, task_id TEXT,
        state TEXT NOT NULL, outcome TEXT NOT NULL, cost_usd REAL,
        workspace TEXT, own_trace TEXT, reuse_key TEXT, saved REAL NOT NULL, record TEXT NOT NULL,
        UNIQUE (run_id, subject, agent)
    );
    CREATE INDEX analyses_to_reuse ON analyses (reuse_key, saved) WHERE reuse_key IS NOT NULL;
    CREATE INDEX analyses_by_outcome ON analyses (run_id, outcome, agent, state, trace_id);
    CREATE INDEX traces_by_task ON traces (run_id, task_id);
    CREATE TABLE columns (
        run_id TEXT NOT NULL REFERENCES runs ON DELETE CASCADE, name TEXT NOT NULL, spec TEXT NOT NULL,
        PRIMARY KEY (run_id, name)
    );
    CREATE TABLE agents (name TEXT PRIMARY KEY, spec TEXT NOT NULL);
    CREATE TABLE labels (
        run_id TEXT NOT NULL REFERENCES runs, agent TEXT NOT NULL, id TEXT NOT NULL, target INTEGER NOT NULL,
        PRIMARY KEY (run_id, agent, id)
    )
    """,
    """
    ALTER TABLE traces ADD COLUMN full_marks REAL;
    ALTER TABLE traces ADD COLUMN grading TEXT
    """,
    # Until now a cached verdict was any analysis with a key, or a copy of one by an agent named `_kept`. The names of
    # other agents began with `_` if their analyses were not results.
    """
    CREATE TABLE cached_verdicts (
        reuse_key TEXT NOT NULL,
        run_id TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
        transcript TEXT, saved REAL NOT NULL, record TEXT NOT NULL,
        UNIQUE (run_id, reuse_key)
    );
    CREATE INDEX cached_verdicts_by_key ON cached_verdicts (reuse_key, saved);
    INSERT OR REPLACE INTO cached_verdicts (reuse_key, run_id, transcript, saved, record)
        SELECT reuse_key, run_id, own_trace, saved, record FROM analyses WHERE reuse_key IS NOT NULL ORDER BY saved;
    DELETE FROM analyses WHERE agent = '_kept';
    DROP INDEX analyses_to_reuse;

    ALTER TABLE analyses RENAME COLUMN own_trace TO transcript;
    ALTER TABLE analyses ADD COLUMN purpose TEXT NOT NULL DEFAULT 'result';
    UPDATE analyses SET purpose = 'question' WHERE agent GLOB '_*';
    UPDATE analyses SET purpose = 'patterns' WHERE agent = '_patterns';
    DROP INDEX analyses_by_outcome;
    CREATE INDEX analyses_by_outcome ON analyses (run_id, outcome, agent, state, trace_id, purpose)
    """,
    """
    ALTER TABLE traces ADD COLUMN source TEXT;
    ALTER TABLE traces ADD COLUMN evaluated_model TEXT;
    ALTER TABLE traces ADD COLUMN metadata TEXT NOT NULL DEFAULT '{}'
    """,
    """
    CREATE TABLE cached_replays (cache_key TEXT PRIMARY KEY, saved REAL NOT NULL, record TEXT NOT NULL);
    CREATE TABLE task_checks (task_id TEXT PRIMARY KEY, saved REAL NOT NULL, record TEXT NOT NULL)
    """,
    """
    ALTER TABLE traces ADD COLUMN content_digest TEXT;
    CREATE INDEX traces_by_content ON traces (content_digest);
    CREATE TABLE reviews (review_id TEXT PRIMARY KEY, record TEXT NOT NULL);
    CREATE INDEX reviews_by_content ON reviews (json_extract(record, '$.content_digest'))
    """,
    """
    CREATE TABLE agent_versions (
        agent TEXT NOT NULL, version TEXT NOT NULL, definition TEXT NOT NULL, spec TEXT, UNIQUE (agent, version)
    );
    CREATE TABLE earlier_analyses (
        analysis_id TEXT PRIMARY KEY,
        run_id TEXT NOT NULL REFERENCES runs ON DELETE CASCADE,
        agent TEXT NOT NULL, base_agent TEXT NOT NULL, content TEXT, trace_id TEXT, task_id TEXT,
        state TEXT NOT NULL, outcome TEXT NOT NULL, saved REAL NOT NULL, record TEXT NOT NULL
    );
    CREATE INDEX earlier_analyses_by_agent ON earlier_analyses (run_id, agent);
    CREATE TABLE earlier_labels (
        base_agent TEXT NOT NULL, content TEXT NOT NULL, trace_id TEXT, task_id TEXT, target INTEGER NOT NULL
    )
    """,
    # It is NULL only in the rows of earlier releases. A trace with no file has JSON's null.
    """
    ALTER TABLE traces ADD COLUMN location TEXT
    """,
    # Until now each workspace was a folder. store/upgrade.py packs those that this table lists.
    """
    CREATE TABLE unpacked_workspaces (workspace TEXT PRIMARY KEY NOT NULL);
    INSERT OR IGNORE INTO unpacked_workspaces SELECT workspace FROM traces UNION SELECT workspace FROM analyses
    """,
)
