"""Graphs as pairs of source and target ids, in binary or as text."""
