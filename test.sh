#!/usr/bin/env bash
# Installs what is missing, builds motley with its tests and runs them all.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/scripts/setup.sh"

(($# == 0)) || fail "test.sh takes no arguments. docs/development.md shows how to run single tests."
set_up prepare_tests

cd "$ROOT"
failed=()
ctest --test-dir "$BUILD_DIR" --parallel "$(nproc)" --progress --output-on-failure \
  --no-tests=error || failed+=(ctest)
# NumPy's own threads would spin on the cores that the servers need.
OPENBLAS_NUM_THREADS=1 MOTLEY_BUILD_DIR=$BUILD_DIR "$BUILD_DIR/venv/bin/python" -m pytest || failed+=(pytest)
((${#failed[@]} == 0)) || fail "Failed: ${failed[*]}"
say "All tests passed."
