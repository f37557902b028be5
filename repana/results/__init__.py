"""Result tables, chart descriptions and run folders. Nothing here needs torch."""
