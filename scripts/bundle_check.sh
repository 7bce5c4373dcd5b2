#!/usr/bin/env bash
# Checks motley on each card of this machine: the kernel tests, a whole model
# against the reference, and the kernel benchmark.
#
#   check [MODEL.gguf]
#
# Without a file it compares small built-in models. CUDA_VISIBLE_DEVICES picks
# cards. All output also goes to motley-report.txt in the current folder. The
# status is 0 if all passed, 1 on a failure, and 77 if a card, or everything,
# was skipped.
set -uo pipefail

HERE=$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")
readonly HERE REPORT=motley-report.txt SKIPPED=77

start() { "$HERE/libexec/motley/$1" "${@:2}"; }

# GoogleTest also succeeds if it skips every case.
# shellcheck disable=SC2317,SC2329 # step() calls it.
kernel_tests() {
  start motley-card-tests 2>&1 |
    awk '{ print; fflush() } /^\[  PASSED  \] [1-9]/ { passed = 1 } /\/no_card/ { no_card = 1 }
         END { exit !passed || no_card }'
}

# step NAME COMMAND...
step() {
  printf '\n=== %s\n' "$1"
  if "${@:2}" </dev/null; then results+=("passed   $1"); else results+=("FAILED   $1"); fi
}

# check_card UUID NAME PROBLEM
check_card() {
  if [[ $3 ]]; then
    results+=("SKIPPED  $2: $3")
    return
  fi
  local -x CUDA_VISIBLE_DEVICES=$1
  step "$2: kernel tests" kernel_tests
  step "$2: whole model" start motley-worker-cuda compare "${model[@]}"
  step "$2: benchmark" start motley-worker-cuda bench
}

# Reads the text form of a CardList from standard input.
check_cards() {
  local key value index=0 uuid='' name='' problem=''
  while read -r key value; do
    value=${value#\"} value=${value%\"}
    case $key in
      cards) index=0 uuid='' name='' problem='' ;;
      index:) index=$value ;;
      uuid:) uuid=$value ;;
      name:) name=$value ;;
      problem:) problem=$value ;;
      '}') check_card "$uuid" "cuda:$index, $name" "$problem" && problem='' ;;
    esac
  done
  if [[ $problem ]]; then results+=("SKIPPED  everything: $problem"); fi
}

check_machine() {
  local cards summary results=()
  cat "$HERE/VERSION"
  uname -srm
  if command -v nvidia-smi >/dev/null; then nvidia-smi; fi

  if cards=$(start motley-worker-cuda cards 2>&1); then
    check_cards <<<"$cards"
    ((${#results[@]} > 0)) || results=("SKIPPED  everything: there is no NVIDIA driver or no card.")
  elif [[ $cards =~ (libcublas(Lt)?\.so\.([0-9]+)):\ cannot\ open ]]; then
    results=("FAILED   cuBLAS is missing: ${BASH_REMATCH[1]} was not found."
      "         Install that of CUDA ${BASH_REMATCH[3]}, or add its folder to LD_LIBRARY_PATH.")
  else
    results=("FAILED   listing the cards: $cards")
  fi

  summary=$(printf '\n%s' '=== Summary' "${results[@]}")
  echo "$summary"
  case $summary in
    *$'\nFAILED'*) return 1 ;;
    *$'\nSKIPPED'*) return $SKIPPED ;;
  esac
}

model=("$@")
if (($# > 1)) || [[ $# == 1 && ! -f $1 ]]; then
  echo "Usage: check [MODEL.gguf]" >&2
  exit 2
fi
: >"$REPORT" || { echo "Run it in a folder where it can write $REPORT." >&2 && exit 1; }
check_machine 2>&1 | tee "$REPORT"
status=$?
echo "The report is in $PWD/$REPORT."
exit $status
