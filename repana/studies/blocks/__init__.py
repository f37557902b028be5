"""Studies of what happens inside the blocks, and of which blocks matter."""
