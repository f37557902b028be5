"""Resolve a checkpoint's name, load its model and tokenizer, and fingerprint them."""
