"""Studies that score states on a task."""
