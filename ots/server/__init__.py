"""A minimal TypeSafe-compatible HTTP server over `Engine`."""
