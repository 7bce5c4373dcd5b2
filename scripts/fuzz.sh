#!/usr/bin/env bash
# Fuzzes the parsers with libFuzzer, under ASan and UBSan.
#
#   scripts/fuzz.sh [SECONDS [TARGET...]]
#
# Each target runs for SECONDS (600). By default all do: gbnf, gguf, jinja,
# safetensors, schema, tool_call and topology. In build-fuzz/, corpus/ keeps
# what they have learnt, and findings/ their logs and the inputs that failed.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/setup.sh"

readonly LLVM=22

prepare_seeds() {
  if [[ ! -x $BUILD_DIR/venv/bin/python ]]; then
    python_packages | install_packages
    make_venv
  fi
  PYTHONPATH=$ROOT/tests/e2e "$BUILD_DIR/venv/bin/python" "$ROOT/tests/fuzz/seeds.py" "$corpus"
}

prepare_fuzzer() {
  printf '%s\n' "clang-$LLVM" "libclang-rt-$LLVM-dev" "llvm-$LLVM" | install_packages
  MOTLEY_CUDA_TARGETS=none configure_tests MOTLEY_SANITIZE=fuzzer-no-link,address,undefined \
    "CMAKE_CXX_COMPILER=$(command -v "clang++-$LLVM")"
  build motley-fuzz
}

seconds=${1-600}
[[ $seconds =~ ^[1-9][0-9]*$ ]] || fail "Usage: scripts/fuzz.sh [SECONDS [TARGET...]]"
targets=("${@:2}")
corpus=$ROOT/build-fuzz/corpus
findings=$ROOT/build-fuzz/findings

set_up prepare_seeds
((${#targets[@]} > 0)) || mapfile -t targets < <(ls "$corpus")
for target in "${targets[@]}"; do
  [[ -f $corpus/$target/seed-0 ]] || fail "There is no target $target. Each has a folder in $corpus."
done
BUILD_DIR=$ROOT/build-fuzz
set_up prepare_fuzzer

export UBSAN_OPTIONS=print_stacktrace=1:${UBSAN_OPTIONS-}
mkdir -p -- "$findings"
failed=()
for target in "${targets[@]}"; do
  log=$findings/$target.log
  if "$BUILD_DIR/tests/bin/motley-fuzz" "--$target" "$corpus/$target" -timeout=30 \
    -max_total_time="$seconds" -artifact_prefix="$findings/$target-" >"$log" 2>&1; then
    say "$target: $(tail -n 1 "$log")"
  else
    say "$target: failed; see $log"
    failed+=("$target")
  fi
done
((${#failed[@]} == 0)) || fail "Failed: ${failed[*]}"
