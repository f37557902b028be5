"""The on-disk format of captured states."""
