"""Readers, the catalogue of named corpora, and the alignment of words with subwords."""
