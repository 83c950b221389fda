"""Models of several named parts, and what inference needs of them."""
