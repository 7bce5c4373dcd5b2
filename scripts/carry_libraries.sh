#!/usr/bin/env bash
# Makes an installed tree independent of the machine's libraries, glibc included.
# CPack runs it for the tarball, and bundle.sh for the checks of a card.
#
#   scripts/carry_libraries.sh TREE
#
# The programs move to lib/motley, among their libraries, and scripts/launch.sh
# takes the place of each. cuBLAS and NCCL, which are large, stay out.
set -euo pipefail
# shellcheck source=scripts/setup.sh
source "$(dirname -- "$(readlink -f -- "${BASH_SOURCE[0]}")")/setup.sh"

# The driver, cuBLAS and NCCL ask for these parts of glibc. The machine's own
# would not work with the libc that is carried.
readonly GLIBC_PARTS=(libdl.so.2 libpthread.so.0 librt.so.1 libutil.so.1)

[[ $# == 1 && -d $1/libexec/motley ]] || fail "Usage: scripts/carry_libraries.sh TREE"
launchers=$1/libexec/motley
libraries=$1/lib/motley
licences=$1/share/doc/motley/libraries

# The path of each library, by the name under which it is asked for.
declare -A paths
while read -r name path; do
  [[ $name != libcublas* ]] || continue
  [[ -f $path ]] || fail "A program in $launchers lacks $name."
  paths[$name]=$path
done < <(ldd "$launchers"/* | sed -En 's/ \(0x[0-9a-f]+\)$//
                                       s/^\s+(\S+) => (.*)/\1 \2/p
                                       s/^\s+(\/.*)/ld.so \1/p')
for name in "${GLIBC_PARTS[@]}"; do paths[$name]=${paths[libc.so.6]%/*}/$name; done

mkdir -p "$libraries" "$licences" "$launchers/loader"
for name in "${!paths[@]}"; do install -m 755 "${paths[$name]}" "$libraries/$name"; done

for program in "$launchers"/motley*; do
  mv "$program" "$libraries"
  install "$ROOT/scripts/launch.sh" "$program"
  # A process is named after the link through which it was started.
  ln -s ../ld.so "$launchers/loader/${program##*/}"
done
# The process takes the loader for its own file, and looks for workers beside it.
mv "$libraries/ld.so" "$launchers"

if ! command -v dpkg-query >/dev/null; then
  say "Without dpkg, the libraries' licences are unknown. Add them before you pass this on."
  exit
fi
# dpkg may know a file by its path with or without /usr.
mapfile -t files < <(realpath -- "${paths[@]}" | sed -E 's|^(/usr)?(.*)|\2\n/usr\2|')
mapfile -t packages < <({ dpkg-query -S "${files[@]}" 2>/dev/null || true; } |
  sed -En 's/^([^ ]+): .*/\1/p' | sort -u)
dpkg-query -W -f '${Package}: built from ${source:Package} ${source:Version}\n' \
  "${packages[@]}" >"$licences/SOURCES"
for package in "${packages[@]%:*}"; do
  cp "/usr/share/doc/$package/copyright" "$licences/$package" ||
    say "Add the licence of $package before you pass this on."
done
cp -RL /usr/share/common-licenses "$licences"
