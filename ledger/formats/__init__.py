"""Readers that turn other tools' files into tasks, trials and scores."""

from evalledger.ledger.formats.imports import read_import
from evalledger.ledger.formats.model import Imported, ImportedTrial

__all__ = ["Imported", "ImportedTrial", "read_import"]
