"""Calling models, and reading what they answered, what it cost and how they failed."""
