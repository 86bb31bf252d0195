"""The live viewer: envs that run in real time, in a browser."""
