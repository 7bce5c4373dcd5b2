# shellcheck shell=bash
# Picks a CUDA toolkit and targets for the cards of this machine. setup.sh
# sources it. Two variables of the environment override the choice:
#
#   MOTLEY_CUDA_TARGETS   compute capabilities such as 60,61; or all, or none
#   MOTLEY_NVCC           the toolkit's nvcc

ALL_TARGETS='52 60 61 70 75 86 90'
OLDEST_TARGET=52
NEWEST_TARGET=121 # Newer cards run its PTX.
CUDA_12_DRIVER=525
CUDA_13_DRIVER=580

CONDA_TOOLKIT=${XDG_CACHE_HOME:-~/.cache}/motley/cuda-12.9
# cuda-nvcc, without -impl, would bring conda's own gcc. Later builds of NCCL
# need a newer libstdc++ than Debian 12 has, and some leave out Maxwell.
CONDA_PACKAGES=(cuda-version=12.9 cuda-nvcc-impl=12.9.86 cuda-cudart-dev cuda-cudart-static
  libcublas-dev cuda-cuobjdump cuda-nvdisasm nccl=2.26.5.1)

# Prints "DRIVER SM NAME" for each card. SM is 0 where the driver does not say.
list_cards() {
  local fields answer
  command -v nvidia-smi >/dev/null || return 0
  for fields in compute_cap,name name; do
    # It fails if any card is broken, but still lists the others.
    answer=$(nvidia-smi "--query-gpu=driver_version,$fields" --format=csv,noheader 2>/dev/null |
      sed -En 's/^([0-9]+)[0-9.]*, ([0-9]+)\.([0-9]), /\1 \2\3 /p
               s/^([0-9]+)[0-9.]*, (\[[^]]*\], )?/\1 0 /p') || true
    if [[ $answer ]]; then echo "$answer" && return; fi
  done
}

# Sets `driver` to its major version, and `wanted` to the targets that the cards
# need. Says which cards cannot be used.
survey_cards() {
  local version sm name
  while read -r version sm name; do
    driver=$version
    if ((0 < sm && sm < OLDEST_TARGET)); then
      say "The $name (sm_$sm) is left out: motley needs sm_$OLDEST_TARGET, a GTX 960, or newer."
    elif ((driver < CUDA_12_DRIVER)); then
      say "The $name is left out: its driver is version $driver, and CUDA 12 needs" \
        "$CUDA_12_DRIVER or later. Version 580 is the last for Maxwell, Pascal and Volta."
    elif ((sm == 0)); then
      wanted+=" $ALL_TARGETS"
    else
      wanted+=" $((sm < NEWEST_TARGET ? sm : NEWEST_TARGET))"
    fi
  done < <(list_cards)
}

# Prints the nvcc of each toolkit on this machine.
list_toolkits() {
  local nvcc
  for nvcc in "$(command -v nvcc)" "${CUDA_HOME:+$CUDA_HOME/bin/nvcc}" \
    /usr/local/cuda/bin/nvcc /usr/local/cuda-*/bin/nvcc /opt/cuda/bin/nvcc; do
    if [[ -x $nvcc ]]; then readlink -f -- "$nvcc"; fi
  done | awk '!seen[$0]++'
  if [[ -f $CONDA_TOOLKIT/complete ]]; then echo "$CONDA_TOOLKIT/bin/nvcc"; fi
}

# Makes $CONDA_TOOLKIT hold CUDA 12.9. Fails if that takes a conda client and
# there is none, or if the client fails.
install_conda_toolkit() {
  local conda
  if [[ -f $CONDA_TOOLKIT/complete ]]; then return; fi
  conda=$(command -v micromamba mamba conda "${MAMBA_EXE-}" "${CONDA_EXE-}" | sed -n 1p) || true
  [[ $conda ]] && mkdir -p -- "${CONDA_TOOLKIT%/*}" || return
  {
    flock 8 # Another checkout may be installing it.
    if [[ -f $CONDA_TOOLKIT/complete ]]; then return; fi
    say "Installing CUDA 12.9 from conda-forge in $CONDA_TOOLKIT (about 2 GB)."
    # An environment cannot be moved into place, so a file says that it is whole.
    rm -rf -- "$CONDA_TOOLKIT"
    "$conda" create -y -p "$CONDA_TOOLKIT" --override-channels -c conda-forge \
      "${CONDA_PACKAGES[@]}" 8<&- && : >"$CONDA_TOOLKIT/complete"
  } 8<"${CONDA_TOOLKIT%/*}"
}

# compiles NVCC HOST: succeeds if the two can build a program with cuBLAS. That
# takes seconds, so a success is remembered. A failure leaves its log.
compiles() {
  local folder=$BUILD_DIR/cuda-probe record
  record=$folder/$({ echo "$@" && "$1" --version && "$2" --version; } | sha256sum | cut -c 1-32)
  if [[ -f $record ]]; then return; fi
  mkdir -p -- "$folder"
  printf '%s\n' '#include <cublas_v2.h>' '#include <algorithm>' \
    'int main() { cublasHandle_t blas; return cublasCreate(&blas); }' >"$folder/probe.cu"
  "$1" -ccbin "$2" -std=c++20 -Wno-deprecated-gpu-targets "-I$ROOT/cmake/nvcc" \
    "$folder/probe.cu" -lcublas -o "$folder/probe" >"$folder/log" 2>&1 && : >"$record"
}

# try_toolkit NVCC all|some: succeeds if it can build that many of `wanted` for
# `driver`, and then sets `cuda_options`. Otherwise adds the reason to `refusals`.
try_toolkit() {
  local nvcc=$1 major offered sm host built='' dropped=''
  major=$("$nvcc" --version 2>/dev/null | sed -En 's/.*release ([0-9]+)\..*/\1/p') || true
  if ((major < 12)); then
    refusals+=("$nvcc is not the compiler of CUDA 12 or later.")
    return 1
  fi
  if ((major > 12 && 0 < driver && driver < CUDA_13_DRIVER)); then
    refusals+=("$nvcc is CUDA $major, which needs driver $CUDA_13_DRIVER; this is $driver.")
    return 1
  fi

  offered=$("$nvcc" --list-gpu-code) || true
  for sm in $wanted; do
    if grep -qx "sm_$sm" <<<"$offered"; then built+=,$sm; else dropped+=", sm_$sm"; fi
  done
  if [[ -z $built || ($dropped && $2 == all) ]]; then
    refusals+=("$nvcc cannot build ${dropped#, }.")
    return 1
  fi

  # Each nvcc refuses compilers that are newer than itself.
  while read -r host; do
    compiles "$nvcc" "$host" || continue
    cuda_options=("MOTLEY_CUDA_TARGETS=${built#,}" "MOTLEY_NVCC=$nvcc" "MOTLEY_NVCC_HOST=$host")
    if [[ $dropped ]]; then
      say "Cards that need ${dropped#, } are left out: $nvcc cannot build for them."
      say_what_to_install
    fi
    return 0
  done < <(command -v "${CXX:-c++}" g++-14 g++-13 g++-12)
  refusals+=("$nvcc lacks cuBLAS or refuses every g++ here; see $BUILD_DIR/cuda-probe/log.")
  return 1
}

# try_toolkits all|some
try_toolkits() {
  local nvcc
  refusals=()
  while read -r nvcc; do
    if try_toolkit "$nvcc" "$1" </dev/null; then return; fi
  done < <(list_toolkits)
  return 1
}

say_what_to_install() {
  say "Install CUDA Toolkit 12.9 and a g++ from 12 to 14. With micromamba, mamba or conda on the" \
    "PATH, this script fetches the toolkit itself. MOTLEY_CUDA_TARGETS=none stops it from trying."
}

# Sets `cuda_options` to the CMake options for this machine. A lack of CUDA is
# an error only if the environment asks for it.
# shellcheck disable=SC2034 # The caller reads it.
choose_cuda() {
  local asked=${MOTLEY_CUDA_TARGETS-} driver=0 wanted='' refusals=()
  cuda_options=(MOTLEY_CUDA_TARGETS=none)
  case $asked in
    '') survey_cards ;;
    none) ;;
    all) wanted=$ALL_TARGETS ;;
    *)
      [[ $asked =~ ^[0-9]+(,[0-9]+)*$ ]] ||
        fail "MOTLEY_CUDA_TARGETS is '$asked'. Give numbers such as 60,61; or all, or none."
      wanted=${asked//,/ }
      ;;
  esac
  [[ $wanted ]] || return 0
  # shellcheck disable=SC2086 # One target a line.
  wanted=$(printf '%s\n' $wanted | sort -nu)

  if [[ ${MOTLEY_NVCC-} ]]; then
    local nvcc
    nvcc=$(command -v -- "$MOTLEY_NVCC") || fail "MOTLEY_NVCC is $MOTLEY_NVCC, which is no program."
    try_toolkit "$(readlink -f -- "$nvcc")" some ||
      fail "${refusals[@]}" "Set MOTLEY_NVCC to the nvcc of CUDA 12.9, or unset it."
    return
  fi
  try_toolkits all && return
  install_conda_toolkit && try_toolkits all && return
  try_toolkits some && return

  printf '%s\n' "No CUDA toolkit here can build for sm_${wanted//$'\n'/, sm_}." "${refusals[@]}" >&2
  say_what_to_install
  [[ -z $asked ]] || exit 1
  say "Going on with CPU workers."
}
