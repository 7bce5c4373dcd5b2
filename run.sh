#!/usr/bin/env bash
# Installs what is missing, builds motley and runs it.
#
#   ./run.sh         chat with the default model; without a terminal, ask it one question
#   ./run.sh ARGS    run `motley ARGS`
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/scripts/setup.sh"

set_up prepare_program

if (($# == 0)); then
  if [[ -t 0 && -t 1 ]]; then
    set -- run
  else
    question='What is the capital of France?'
    say "No terminal, so here is one sample question: $question"
    set -- run -p "$question"
    # Whatever started us may never close our input.
    exec </dev/null
  fi
fi
exec "$BUILD_DIR/bin/motley" "$@"
