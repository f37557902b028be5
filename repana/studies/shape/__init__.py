"""Studies of the geometry of states."""
