#!/usr/bin/env bash
# Checks format and lint; any finding fails.
#
#   scripts/lint.sh [-B BUILD_DIR] [FILE...]
#   scripts/lint.sh --install          only installs the tools
#
# By default it checks every file that git does not ignore. clang-tidy needs a
# finished build with tests. It sees a header through the sources that include
# it, a source in its batch, and a .cu file as the virtual GPU compiles it. It
# skips what has the inputs that it had when it last passed.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/setup.sh"

readonly LLVM=22

# Prints the batches in which a source is compiled, or else the source.
batches_of() {
  grep -lF "/$1\"" "${batches[@]}" /dev/null || echo "$1"
}

# Runs clang-tidy on one source or batch. A pass is recorded as the checksums of
# all the files that were read, under a name made from the tool, settings and flags.
tidy() {
  local source=$1 commands record log inputs
  if ! commands=$(grep -F "/${source#/}" "$BUILD_DIR/compile_commands.json"); then
    say "clang-tidy passes over $source, which is not built in $BUILD_DIR."
    return
  fi
  record=$BUILD_DIR/lint/$(sha256sum <<<"$TIDY_KEY $source $commands" | cut -c 1-32)
  if sha256sum --check --status "$record" 2>/dev/null; then return; fi

  # With -H, the compiler lists each header behind some dots. Its warnings are
  # the build's business, and so are sanitizers, whose headers Clang may lack.
  touch "$record.started"
  if ! log=$("clang-tidy-$LLVM" --quiet -p "$BUILD_DIR" --config-file=.clang-tidy \
    --extra-arg=-H --extra-arg=-w --extra-arg=-fno-sanitize=all "$source" 2>&1); then
    say "$(grep -Ev '^\.+ ' <<<"$log")"
    return 1
  fi
  mapfile -t inputs < <(echo "$source" && sed -En 's/^\.+ //p' <<<"$log" | sort -u)
  # What was edited meanwhile has not been checked.
  if [[ -z $(find "${inputs[@]}" -newer "$record.started") ]]; then
    sha256sum -- "${inputs[@]}" >"$record.started" && mv "$record.started" "$record"
  fi
}

tidy_all() {
  if [[ ! -f $BUILD_DIR/compile_commands.json ]]; then
    say "clang-tidy needs a build in $BUILD_DIR. Run ./test.sh first, or pass -B."
    return 1
  fi
  mkdir -p "$BUILD_DIR/lint"
  TIDY_KEY=$({ "clang-tidy-$LLVM" --version && cat .clang-tidy && declare -f tidy; } | sha256sum)
  export BUILD_DIR LLVM TIDY_KEY
  export -f say tidy
  local batches source
  mapfile -t batches < <(sed -En 's|^ *"file": "(.*/Unity/.*)",?$|\1|p' \
    "$BUILD_DIR/compile_commands.json")
  # shellcheck disable=SC2016 # The inner shell expands $1.
  for source; do batches_of "$source"; done | sort -u |
    xargs -d '\n' -n 1 -P "${CMAKE_BUILD_PARALLEL_LEVEL:-$(job_count)}" bash -c 'tidy "$1"' tidy
}

install_tools() {
  {
    ((${#cpp[@]} == 0)) || printf '%s\n' "clang-format-$LLVM" "clang-tidy-$LLVM"
    ((${#shell[@]} == 0)) || echo shellcheck
    ((${#python[@]} == 0)) || python_packages
  } | install_packages
  if ((${#python[@]} > 0)); then make_venv; fi
}

# check NAME ARRAY COMMAND...: runs the command on the files in ARRAY, if any.
check() {
  local name=$1
  local -n chosen=$2
  shift 2
  ((${#chosen[@]} > 0)) || return 0
  say "$name: ${#chosen[@]} files"
  "$@" "${chosen[@]}" || failed+=("$name")
}

only_install=false
if [[ $* == --install ]]; then
  only_install=true
  shift
fi
if [[ ${1-} == -B && $# -ge 2 ]]; then
  BUILD_DIR=$(realpath -m -- "$2")
  shift 2
fi
files=()
for file; do
  [[ -f $file ]] || fail "$file is not a file. Usage: scripts/lint.sh [-B BUILD_DIR] [FILE...]"
  files+=("$(realpath --relative-to="$ROOT" -- "$file")")
done
cd "$ROOT"
if (($# == 0)); then
  command -v git >/dev/null || echo git | install_packages
  mapfile -d '' files < <(git ls-files -z --cached --others --exclude-standard)
  ((${#files[@]} > 0)) || fail "git lists no files in $ROOT. Name the files to check."
fi

cpp=() sources=() python=() typed=() shell=() failed=()
for file in "${files[@]}"; do
  [[ -f $file ]] || continue # Deleted, but not yet committed.
  case $file in
    *.cc | *.cu) cpp+=("$file") sources+=("$file") ;;
    *.h) cpp+=("$file") ;;
    */test_*.py) python+=("$file") ;;
    *.py) python+=("$file") typed+=("$file") ;;
    *.sh | .ci/run) shell+=("$file") ;;
  esac
done
set_up install_tools
if $only_install; then exit; fi

tools=$BUILD_DIR/venv/bin
check clang-format cpp "clang-format-$LLVM" --dry-run --Werror
check shellcheck shell shellcheck --external-sources
check ruff python "$tools/ruff" check --quiet
check 'ruff format' python "$tools/ruff" format --quiet --diff
check mypy typed "$tools/mypy" --no-error-summary --cache-dir "$BUILD_DIR/mypy"
check clang-tidy sources tidy_all
((${#failed[@]} == 0)) || fail "Failed: ${failed[*]}"
