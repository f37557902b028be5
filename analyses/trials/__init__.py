"""Whether the intervals cover the truth, and whether a killed job ends as an unbroken one does."""
