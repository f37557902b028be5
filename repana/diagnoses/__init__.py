"""What is measured on a live model and text, without a store."""
