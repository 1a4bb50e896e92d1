"""Readers that turn other tools' files into tasks, trials and scores."""
