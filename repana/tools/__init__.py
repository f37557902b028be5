"""Jobs beside the main pipeline, such as training, translating and advice."""
