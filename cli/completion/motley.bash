# shellcheck shell=bash
# Completes motley's subcommands and flags, which it lists itself, and else files.

_motley() {
  local program=${1/#\~/$HOME} typed=$2 subcommand='' word
  COMPREPLY=()
  if ((COMP_CWORD > 1)); then
    [[ $typed == -* ]] || return 0
    subcommand=${COMP_WORDS[1]}
  fi
  while IFS=$'\t' read -r word _; do
    if [[ $word == "$typed"* ]]; then COMPREPLY+=("$word"); fi
  done < <("$program" --complete "$subcommand" 2>/dev/null)
}

complete -o default -F _motley motley
