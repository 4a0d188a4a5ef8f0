"""The ids that every tokenizer reserves."""

PAD, UNK, BOS, EOS = 0, 1, 2, 3
