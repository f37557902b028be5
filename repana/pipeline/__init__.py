"""Plan a run, decide what can be reused, and compute the rest."""
