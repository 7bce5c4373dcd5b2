# Completes motley's subcommands and flags, which it lists itself, and else files.

complete -c motley -n 'test (count (commandline -opc)) -eq 1' -f -a '(motley --complete)'
complete -c motley -n 'test (count (commandline -opc)) -gt 1; and string match -q -- "-*" (commandline -ct)' \
    -a '(motley --complete (commandline -opc)[2])'
