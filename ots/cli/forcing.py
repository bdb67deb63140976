"""What every command says of `--force`."""

FORCE_HELP = (
    "replace a file even if this command did not write it, or it has changed since; "
    "the input is never replaced"
)
