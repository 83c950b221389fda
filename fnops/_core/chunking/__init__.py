"""Loops over parts of an array, which bound the memory in use.

`map_chunks` is the general loop. `map_selected` and `sum_selected` visit only the rows that a mask
selects at run time. `take_block` reads a block inside a scan, and builds its gradient in place.
"""
