"""Robots as data, and the builder that turns one into a scene."""
