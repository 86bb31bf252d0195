"""Envs in the forms that other trainers want. Each module needs its trainer's extra."""

from jaxenv.adapters.logs import logged_values

__all__ = ["logged_values"]
