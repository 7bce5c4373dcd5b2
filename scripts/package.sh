#!/usr/bin/env bash
# Builds motley, and writes a .deb and a tarball to build/packages.
#
#   scripts/package.sh [CPACK_ARGUMENT...]      -G DEB or -G TGZ makes only one
#
# It builds for all cards, unless MOTLEY_CUDA_TARGETS names others, or none.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/setup.sh"

prepare_packages() {
  packing_packages | install_packages
  MOTLEY_CUDA_TARGETS=${MOTLEY_CUDA_TARGETS:-all} prepare_program
}

set_up prepare_packages
cpack --config "$BUILD_DIR/CPackConfig.cmake" "$@"
