"""From result tables and chart descriptions to figures and the HTML page. Nothing here imports torch."""
