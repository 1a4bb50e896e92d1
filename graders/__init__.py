"""Graders, their versions, and scoring stored trajectories with them."""
