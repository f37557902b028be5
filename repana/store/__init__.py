"""The store: a folder with one model's hidden states on one corpus, and the tables that describe their rows."""
