"""Immutable events in a hash chain, their payloads, and the queries over them."""
