"""The retrieval threshold q̂, the level α_t, and the one actor that owns both."""
