"""This package turns results into tables, figures and a report."""
