"""Material for a paper about a run: LaTeX tables and BibTeX entries."""
