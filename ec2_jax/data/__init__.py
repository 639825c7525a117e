"""Episodes, their storage, features, batches and the tokenizer."""
