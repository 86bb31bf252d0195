"""The contract that every task keeps, as checks to run on your own."""

from jaxenv.testing.contract import check_task

__all__ = ["check_task"]
