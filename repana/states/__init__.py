"""Loading checkpoints, finding their blocks, capturing their states, and the store that holds them."""
