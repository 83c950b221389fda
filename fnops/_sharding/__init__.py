"""Collectives, varying axes, and helpers for meshes with Explicit axes."""
