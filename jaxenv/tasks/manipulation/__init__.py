"""Arms, a hand and a platform that move objects by contact alone."""
