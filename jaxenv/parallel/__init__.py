"""Meshes, collectives, process groups, and whether a batch fits."""
