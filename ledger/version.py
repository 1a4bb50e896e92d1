"""The release of evalledger. Every writer notes it in the ledger."""

__version__ = "0.1.0"
