"""Learners, the run loop and run folders."""
