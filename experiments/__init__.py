"""The evaluation harness. Its commands and config keys are public; its modules are internal."""
