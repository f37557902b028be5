"""Clean, deduplicate and split raw parallel text. Run `python -m data_prep --help`."""
