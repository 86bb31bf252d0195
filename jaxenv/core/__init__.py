"""Tasks, states and the one implementation of reset and step."""
