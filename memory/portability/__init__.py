"""Exports memory to a file, and imports exports, transcripts and the state files of other agents."""

from memory.portability.export import export_lines
from memory.portability.importer import ImportResult, import_file
from memory.portability.items import ImportOptions
from memory.portability.json_reader import InvalidFileError

__all__ = ["ImportOptions", "ImportResult", "InvalidFileError", "export_lines", "import_file"]
