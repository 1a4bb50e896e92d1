"""The Python twin of each command: open a ledger, call the library, return a result."""
