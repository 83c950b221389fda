"""Plumbing shared by every op. Nothing here is public."""
