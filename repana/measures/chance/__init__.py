"""The shuffles and the noise from which chance levels are computed."""
