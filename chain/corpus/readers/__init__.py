"""One reader for each kind of file. `chain.corpus.files` chooses among them."""
