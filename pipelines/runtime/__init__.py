"""Process-wide settings and the wall clock."""
