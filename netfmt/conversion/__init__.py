"""Conversions from file to file, which check what they wrote."""

from netfmt.conversion.fleet_report import FolderConversion
from netfmt.conversion.folder import convert_folder
from netfmt.conversion.single import Conversion, convert

__all__ = ["Conversion", "FolderConversion", "convert", "convert_folder"]
