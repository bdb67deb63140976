"""What every command says of `--force`."""

FORCE_HELP = "replace files that are not this command's untouched output (never the input)"
