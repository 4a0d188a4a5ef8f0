"""Corpora: from files, the hub or the generator to token ids and batches."""
