#!/bin/sh
# Starts the program of this file's name with the loader and the libraries that
# carry_libraries.sh gave it. The machine's glibc may be older than they need.
set -eu

self=$(readlink -f -- "$0")
here=${self%/*}
name=${self##*/}
own=${here%/libexec/motley}/lib/motley

case $own in
  *[:\;]*)
    echo "motley: $own cannot be on a library path. Move it to a folder without : or ;" >&2
    exit 1
    ;;
esac

# Its own come first, and then the usual homes of cuBLAS.
libraries=$own${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
for folder in "${CUDA_HOME-}"/targets/*/lib "${CONDA_PREFIX-}"/targets/*/lib \
  "${XDG_CACHE_HOME:-${HOME-}/.cache}"/motley/cuda-*/targets/*/lib \
  /usr/local/cuda*/targets/*/lib /opt/cuda/targets/*/lib; do
  if [ -d "$folder" ]; then libraries=$libraries:$folder; fi
done

# The libcurl that is carried knows only where Debian keeps the certificates.
for bundle in /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt \
  /etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem /etc/ssl/ca-bundle.pem; do
  if [ -z "${SSL_CERT_FILE-}" ] && [ -r "$bundle" ]; then export SSL_CERT_FILE="$bundle"; fi
done

exec "$here/loader/$name" --library-path "$libraries" "$own/$name" "$@"
