"""Motion clips: users' files, a generated routine, and what a tracking task derives from them."""
