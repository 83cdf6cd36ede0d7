#!/bin/sh
# Rewrite constraints.txt with what a fresh install of barrow and its development tools resolves to.
set -eu

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"${PYTHON:-python3}" -m venv "$scratch"
"$scratch/bin/python" -m pip install --quiet --editable '.[dev]'
{
    echo '# The versions that the Makefile installs. `make constraints` rewrites this file.'
    "$scratch/bin/python" -m pip freeze --exclude-editable
} >"$scratch/constraints.txt"
cp "$scratch/constraints.txt" constraints.txt
