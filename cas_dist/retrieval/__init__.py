"""Dense retrieval: an encoder, an index on disk, FAISS shards and the service over them."""
