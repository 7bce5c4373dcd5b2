#!/usr/bin/env bash
# Runs tests under sanitizers, in a build folder of their own.
#
#   scripts/sanitize.sh address     the whole suite under ASan and UBSan, in build-asan/
#   scripts/sanitize.sh thread      the transport and the scheduler under TSan, in build-tsan/
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/setup.sh"

readonly THREADED_TESTS=(tests/e2e/test_{chaos,processes}.py)

prepare_tsan() {
  configure_tests MOTLEY_SANITIZE=thread
  python_packages | install_packages
  make_venv
  build motley motley-worker-cpu scheduler_test transport_test
}

export MOTLEY_CUDA_TARGETS=none
case $* in
  address)
    BUILD_DIR=$ROOT/build-asan
    set_up prepare_tests MOTLEY_SANITIZE=address,undefined
    run_suite
    ;;
  thread)
    BUILD_DIR=$ROOT/build-tsan
    set_up prepare_tsan
    "$BUILD_DIR/tests/bin/transport_test"
    "$BUILD_DIR/tests/bin/scheduler_test"
    # The scheduler has no thread of its own. It meets threads in a server.
    TSAN_OPTIONS=ignore_noninstrumented_modules=1 run_pytest "${THREADED_TESTS[@]}"
    ;;
  *) fail "Usage: scripts/sanitize.sh address|thread" ;;
esac
