"""Each study turns a task and its readouts into results."""
