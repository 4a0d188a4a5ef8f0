"""The encoder-decoder Transformer and its position schemes."""
