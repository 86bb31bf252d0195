"""Functions of an env: automatic resets, rollouts, evaluation and recording."""
