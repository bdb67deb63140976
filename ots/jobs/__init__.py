"""The jobs that a user starts. `ots.evaluation` is their public home."""
