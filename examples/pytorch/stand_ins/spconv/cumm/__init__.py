"""Stands in for the part of cumm that spconv's users call."""
