"""Writes sources to folders, as Parquet or as flat token files, and verifies those folders."""
