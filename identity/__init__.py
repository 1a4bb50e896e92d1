"""Hashes of users' code, and of everything that the code reaches."""
