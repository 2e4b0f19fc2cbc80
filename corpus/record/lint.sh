#!/usr/bin/env bash
# Lints and type-checks this folder, and any further .py or .mjs files given as arguments.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
clients=$here/../../target/clients

python_files=("$here"/*.py)
js_files=("$here"/*.mjs)
for path in "$@"; do
    case $path in
        *.py) python_files+=("$(realpath "$path")") ;;
        *.mjs) js_files+=("$(realpath "$path")") ;;
        *) echo "lint.sh: $path is neither a .py nor a .mjs file" >&2; exit 2 ;;
    esac
done

cd "$here"
"$clients/venv/bin/ruff" check --no-cache --config ruff.toml "${python_files[@]}"
"$clients/venv/bin/ruff" format --check --no-cache --config ruff.toml "${python_files[@]}"
"$clients/venv/bin/mypy" --strict --cache-dir "$clients/mypy" "${python_files[@]}"
node_modules/.bin/tsc --checkJs --noEmit --strict --skipLibCheck \
    --module nodenext --target es2022 --types node "${js_files[@]}"

# eslint skips files outside its working directory.
cd /
"$here/node_modules/.bin/eslint" --max-warnings 0 --config "$here/eslint.config.mjs" "${js_files[@]}"
