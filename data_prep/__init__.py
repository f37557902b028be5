"""From raw parallel text to cleaned, deduplicated and split corpora. Run `python -m data_prep --help`."""
