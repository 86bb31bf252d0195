"""States and other pytrees away from the device: in files and in the host's memory."""
