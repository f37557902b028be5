"""Studies of how token states evolve through the layers."""
