"""The run loop and its folder: config, checkpoints, logs and videos."""
