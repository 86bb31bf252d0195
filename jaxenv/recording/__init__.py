"""Traces of poses, the episodes in them, and their videos."""
