#compdef motley
# Completes motley's subcommands and flags, which it lists itself, and else files.

local subcommand=
local -a choices
if ((CURRENT > 2)); then
  if [[ $PREFIX != -* ]] || compset -P '--*='; then
    _files
    return
  fi
  subcommand=$words[2]
fi
choices=(${(f)"$(${~words[1]} --complete "$subcommand" 2>/dev/null)"})
choices=(${choices/$'\t'/:})
_describe motley choices
