"""Fast building blocks of the measures: matrix products, exact search and Lloyd's algorithm."""
