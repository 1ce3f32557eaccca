"""Graphs as interleaved source and target ids."""
