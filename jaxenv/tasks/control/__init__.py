"""The DeepMind Control Suite's tasks, defined as in dm_control."""
