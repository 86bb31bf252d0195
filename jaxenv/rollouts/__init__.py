"""Policies, and running them on batches of envs."""
