"""Tools for writing derivatives by hand."""
