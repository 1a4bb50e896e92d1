"""Tools, their recordings, and the rules for serving a recorded answer."""
