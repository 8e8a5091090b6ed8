"""Accumulated local effects: the signed terms, averaged in bins and added up."""
