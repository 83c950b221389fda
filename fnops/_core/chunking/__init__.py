"""Loops over parts of an array, which bound the memory in use."""
