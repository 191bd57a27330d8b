"""Exports: Parquet shards, their manifest and card, and publishing them to the Hub."""
