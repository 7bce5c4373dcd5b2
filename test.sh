#!/usr/bin/env bash
# Installs what is missing, builds motley with its tests and runs them all.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/scripts/setup.sh"

(($# == 0)) || fail "test.sh takes no arguments. docs/development.md shows how to run single tests."
set_up prepare_tests
run_suite
