"""Turn text and conversations into tokens that keep their character offsets."""
