"""Readers. Whatever the source, what comes out is a table of columns."""
