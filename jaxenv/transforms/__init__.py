"""Functions from an env to an env."""
