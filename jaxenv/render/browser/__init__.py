"""Scenes that a browser draws, through Viser. These modules need the `viewer` extra."""
