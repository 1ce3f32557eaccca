"""Swap the axes of arrays of any size, within the memory budget and with large reads."""
