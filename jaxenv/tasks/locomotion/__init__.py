"""Tasks for legged robots. Each serves any robot description."""
