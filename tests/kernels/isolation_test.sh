#!/usr/bin/env bash
# Usage: isolation_test.sh NM ISA OBJECT...
#
# Fails if objects that were compiled for an instruction set define code outside
# its namespace. The linker could pick that copy for callers on any CPU.
set -euo pipefail
nm=$1 isa=$2
shift 2
code=$("$nm" --demangle --defined-only --extern-only "$@" | grep -E '^[0-9a-f]+ [TW] ')
! grep -vF "motley::cpu::$isa::" <<<"$code"
