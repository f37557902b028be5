"""Figures as plain descriptions, which matplotlib draws for print and plotly draws in the report."""
