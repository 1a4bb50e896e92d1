"""The parts of bench/speed.py. What runs in an environment of its own is under scripts/."""
