#!/usr/bin/env bash
# Installs the pinned Python and JavaScript clients. Does nothing once they are current.
set -euo pipefail
cd "$(dirname "$0")"
venv=../../target/clients/venv

if ! cmp -s requirements.txt "$venv/installed.txt"; then
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --requirement requirements.txt
    cp requirements.txt "$venv/installed.txt"
fi

if ! cmp -s package-lock.json node_modules/.installed.json; then
    npm ci --no-audit --no-fund --loglevel=error
    cp package-lock.json node_modules/.installed.json
fi
