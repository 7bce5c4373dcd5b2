#!/usr/bin/env bash
# Packs what it takes to check the kernels on a card in another machine.
#
#   scripts/bundle.sh [-B BUILD_DIR] [FILE]
#
# It builds for all targets, unless MOTLEY_CUDA_TARGETS names others, and writes
# FILE or build/motley-check.tar.gz. With -B it packs that build as it is.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/setup.sh"

readonly PROGRAMS=(motley-card-tests motley-worker-cuda)
readonly LIMIT_BYTES=50000000

prepare_programs() {
  MOTLEY_CUDA_TARGETS=${MOTLEY_CUDA_TARGETS:-all} configure_tests
  [[ $(cached MOTLEY_CUDA_TARGETS) != none ]] || fail "The bundle needs MOTLEY_CUDA_TARGETS."
  build "${PROGRAMS[@]}"
}

describe() {
  echo "motley $(git -C "$ROOT" describe --always --dirty 2>/dev/null || echo unknown)," \
    "built for targets $(cached MOTLEY_CUDA_TARGETS) by" \
    "$("$(cached MOTLEY_NVCC)" --version | grep release)"
}

prepare=prepare_programs
if [[ ${1-} == -B && $# -ge 2 ]]; then
  BUILD_DIR=$(realpath -m -- "$2") prepare=true
  shift 2
fi
[[ $# -le 1 && ${1-} != -* ]] || fail "Usage: scripts/bundle.sh [-B BUILD_DIR] [FILE]"
archive=${1:-$BUILD_DIR/motley-check.tar.gz}
set_up "$prepare"

scratch=$(mktemp -d)
trap 'rm -rf -- "$scratch"' EXIT
bundle=$scratch/motley-check
mkdir -p "$bundle/libexec/motley"
for program in "${PROGRAMS[@]}"; do
  [[ -x $BUILD_DIR/bin/$program ]] ||
    fail "$BUILD_DIR/bin/$program is missing. Build with tests and CUDA, or leave out -B."
  strip -o "$bundle/libexec/motley/$program" "$BUILD_DIR/bin/$program"
done
bash "$ROOT/scripts/carry_libraries.sh" "$bundle"
install "$ROOT/scripts/bundle_check.sh" "$bundle/check"
cp "$ROOT/LICENSE" "$bundle"
describe >"$bundle/VERSION"

tar -C "$scratch" --owner=0 --group=0 -czf "$scratch/archive" motley-check
bytes=$(stat -c %s "$scratch/archive")
((bytes < LIMIT_BYTES)) ||
  fail "The bundle has $bytes bytes, and must stay under $LIMIT_BYTES. Build fewer targets."
mv -- "$scratch/archive" "$archive"
say "Wrote $archive ($((bytes / 1000000)) MB). On the machine with the cards, run:" \
  $'\n\n ' "tar -xf ${archive##*/} && motley-check/check"
