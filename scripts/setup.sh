# shellcheck shell=bash
# The set-up that run.sh, test.sh, .ci/run and the scripts here share. Source it.
# Each step is silent when it has nothing to do, and exits if it fails.

ROOT=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd -P)
BUILD_DIR=$ROOT/build

# shellcheck source=scripts/cuda.sh
source "$ROOT/scripts/cuda.sh"

say() { printf '%s\n' "$*" >&2; }

fail() {
  printf '%s\n' "$@" >&2
  exit 1
}

# Packages are written NAME, or NAME|OTHER|... if one of the others will do
# where it is already installed.
build_packages() {
  local boost='libboost-dev|libboost1.81-dev'
  if grep -qs '^12\.' /etc/debian_version; then
    boost='libboost1.81-dev|libboost-dev'
  fi
  printf '%s\n' g++ cmake ninja-build ccache 'pkg-config|pkgconf' ca-certificates \
    libabsl-dev "$boost" libcli11-dev 'libcurl4-openssl-dev|libcurl4-gnutls-dev' \
    libedit-dev libgoogle-glog-dev libgrpc++-dev libhwloc-dev libjpeg-dev libpcre2-dev \
    libpng-dev libprotobuf-dev libssl-dev libutf8proc-dev libwebp-dev nlohmann-json3-dev \
    prometheus-cpp-dev protobuf-compiler protobuf-compiler-grpc
}

packing_packages() { printf '%s\n' dpkg-dev file; }

test_packages() {
  # Boost.Context must have the version of the headers, which apt would replace.
  local context=libboost-context-dev
  if [[ -z $(missing_packages libboost1.81-dev) ]]; then context=libboost-context1.81-dev; fi
  printf '%s\n' iproute2 libbenchmark-dev "$context" libgmock-dev libgtest-dev openssl
  packing_packages
  # Ubuntu has Chromium only as a snap, and the page's tests skip without it.
  if grep -qsx ID=debian /etc/os-release; then echo chromium-headless-shell; fi
}

python_packages() {
  python3 -c 'import ensurepip, venv' 2>/dev/null || echo python3-venv
}

# Prints those of the named packages that are not installed.
missing_packages() {
  local installed choices
  installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' 2>/dev/null |
    sed -n 's/^installed //p') || true
  for choices; do
    grep -qxF -e "${choices//|/$'\n'}" <<<"$installed" || echo "${choices%%|*}"
  done
}

# Succeeds if sudo works. It may ask for a password only where someone can type
# one; standard input has been set aside by then, so standard error tells.
can_sudo() {
  command -v sudo >/dev/null || return
  sudo -n true 2>/dev/null || { [[ -t 2 ]] && sudo true; }
}

# Installs those of the packages on standard input that are missing.
install_packages() {
  local wanted missing apt remedy
  mapfile -t wanted
  # Without apt, CMake says what it cannot find.
  command -v apt-get >/dev/null && command -v dpkg-query >/dev/null || return 0
  mapfile -t missing < <(missing_packages "${wanted[@]}")
  ((${#missing[@]} > 0)) || return 0

  remedy=("Run this as root, then try again:" ""
    "  apt-get update && apt-get install --no-install-recommends ${missing[*]}")
  apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300)
  say "Installing ${missing[*]}"
  if (($(id -u) != 0)); then
    can_sudo || fail "That needs root, and sudo is missing or did not let us in." "${remedy[@]}"
    apt=(sudo "${apt[@]}")
  fi
  # One unreachable source fails the update, but need not fail the install.
  "${apt[@]}" update || true
  "${apt[@]}" install -y --no-install-recommends --no-remove "${missing[@]}" ||
    fail "apt-get could not install them." "${remedy[@]}"
}

# Prints how many compilers to run at once: one a core, as far as memory allows.
job_count() {
  local kib_per_job=$((1536 * 1024)) kib limit jobs cores
  kib=$(awk '$1 == "MemAvailable:" { print $2 }' /proc/meminfo)
  # In a container /proc/meminfo describes the host.
  limit=$(cat /sys/fs/cgroup/memory.max 2>/dev/null) || true
  if [[ $limit =~ ^[0-9]+$ ]] && ((limit / 1024 < kib)); then kib=$((limit / 1024)); fi
  jobs=$((kib / kib_per_job))
  cores=$(nproc)
  echo $((jobs < 1 ? 1 : jobs < cores ? jobs : cores))
}

# Prints the value of a variable in the CMake cache, if there is one.
cached() { sed -n "s/^$1:[A-Z]*=//p" "$BUILD_DIR/CMakeCache.txt" 2>/dev/null || true; }

# Fails as `fail` does, adding how to do without CUDA if the build has it.
fail_build() {
  [[ $(cached MOTLEY_CUDA_TARGETS) != [0-9]* ]] ||
    set -- "$@" "If CUDA is the cause, set MOTLEY_CUDA_TARGETS=none to go on with CPU workers."
  fail "$@"
}

# configure [OPTION=VALUE...]. CUDA's options follow the cards, and the others
# keep the values that they have.
configure() {
  local cuda_options
  choose_cuda
  set -- "${cuda_options[@]}" "$@"
  if [[ -f $BUILD_DIR/CMakeCache.txt ]] &&
    ! [[ $(cached CMAKE_HOME_DIRECTORY) -ef $ROOT && $(cached CMAKE_GENERATOR) == Ninja ]]; then
    say "$BUILD_DIR was configured in another place or without Ninja; starting afresh."
    rm -rf -- "$BUILD_DIR/CMakeCache.txt" "$BUILD_DIR/CMakeFiles" "$BUILD_DIR/build.ninja"
  fi
  local option current=true
  [[ -f $BUILD_DIR/build.ninja && -f $BUILD_DIR/CMakeCache.txt ]] || current=false
  for option; do
    [[ $(cached "${option%%=*}") == "${option#*=}" ]] || current=false
  done
  if $current; then return; fi
  cmake -S "$ROOT" -B "$BUILD_DIR" -G Ninja --log-level=WARNING "${@/#/-D}" ||
    fail_build "CMake failed. By Debian's names, motley needs these packages:" "" \
      "  $(build_packages | cut -d '|' -f 1 | paste -sd ' ')"
}

# build TARGET...
build() {
  if [[ $(ninja -C "$BUILD_DIR" -n "$@" 2>&1) == *'no work to do'* ]]; then return; fi
  say "Building motley. The first time takes several minutes."
  ninja -C "$BUILD_DIR" -j "${CMAKE_BUILD_PARALLEL_LEVEL:-$(job_count)}" "$@" ||
    fail_build "The build failed. If memory ran out, set CMAKE_BUILD_PARALLEL_LEVEL=1."
}

# Makes $BUILD_DIR/venv hold the packages in tests/requirements.txt.
make_venv() {
  local venv=$BUILD_DIR/venv requirements=$ROOT/tests/requirements.txt wanted
  # A virtual environment survives neither a move nor a new Python.
  wanted=$(echo "$venv" && python3 --version && cat "$requirements") ||
    fail "The tests need Python 3.10 or later, with its venv module."
  if [[ -f $venv/made-from && $(<"$venv/made-from") == "$wanted" ]]; then return; fi
  say "Installing Python packages in $venv"
  python3 -m venv --clear "$venv" || fail "Python could not make $venv."
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check -r "$requirements" ||
    fail "pip could not install the packages in $requirements."
  echo "$wanted" >"$venv/made-from"
}

# Runs a step of the set-up, leaving standard input and output to the program
# that follows. Of two scripts started together, the second waits.
set_up() {
  mkdir -p -- "$BUILD_DIR"
  {
    flock -n 9 || { say "Waiting for another set-up of $BUILD_DIR" && flock 9; }
    "$@" 9>&-
  } </dev/null >&2 9<"$BUILD_DIR"
}

prepare_program() {
  build_packages | install_packages
  configure
  build all
}

# configure_tests [OPTION=VALUE...]
configure_tests() {
  build_packages | install_packages
  test_packages | install_packages
  configure MOTLEY_TESTS=ON "$@"
}

# prepare_tests [OPTION=VALUE...]
prepare_tests() {
  configure_tests "$@"
  python_packages | install_packages
  make_venv
  build all
}

# run_pytest ARGUMENT...
run_pytest() {
  cd "$ROOT" || return
  # NumPy's own threads would spin on the cores that the servers need.
  OPENBLAS_NUM_THREADS=1 MOTLEY_BUILD_DIR=$BUILD_DIR "$BUILD_DIR/venv/bin/python" -m pytest "$@"
}

run_suite() {
  local failed=()
  ctest --test-dir "$BUILD_DIR" --parallel "$(nproc)" --progress --output-on-failure \
    --no-tests=error || failed+=(ctest)
  run_pytest tests/e2e || failed+=(pytest)
  ((${#failed[@]} == 0)) || fail "Failed: ${failed[*]}"
  say "All tests passed."
}
