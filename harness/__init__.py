"""Suites, agents, and the runner that turns them into stored trials."""
