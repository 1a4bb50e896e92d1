"""The command line: parse, call the Python twin, print."""
