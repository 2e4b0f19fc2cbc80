"""Checks that DuckDB reads `export --jsonl` of the corpus as it is.

Usage: target/clients/venv/bin/python duck.py BODYCUT_BINARY
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import duckdb

CORPUS = Path(__file__).parents[1] / "corpus"


def main(binary: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        bodycut = [binary, "--store", str(Path(folder, "bodycut.db"))]
        logs = [CORPUS / "langchain-agent.jsonl.zst", *sorted(CORPUS.glob("cases/*/*.jsonl"))]
        subprocess.run([*bodycut, "cut", *logs], check=True, stdout=subprocess.DEVNULL)
        exported = Path(folder, "calls.jsonl")
        exported.write_bytes(subprocess.check_output([*bodycut, "export", "--jsonl"]))
        lines = [json.loads(line) for line in exported.read_bytes().splitlines()]
        query = "SELECT session, call, relation, messages[-1].role FROM read_json(?)"
        rows = duckdb.execute(query, [str(exported)]).fetchall()
    last_roles = [line["messages"][-1]["role"] if line["messages"] else None for line in lines]
    expected = [
        (line["session"], line["call"], line["relation"], role)
        for line, role in zip(lines, last_roles, strict=True)
    ]
    assert rows and rows == expected
    print(f"DuckDB read {len(rows)} calls")


if __name__ == "__main__":
    main(*sys.argv[1:])
