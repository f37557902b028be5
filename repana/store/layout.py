"""The names of a store's files, and the columns that every token table has."""

import pyarrow as pa

SENTENCES_FILE = "sentences.parquet"
EMBEDDINGS_FILE = "embeddings.safetensors"
SINKS_FILE = "sinks.safetensors"
CONTENT_FILES = (
    "shard-[0-9][0-9][0-9][0-9][0-9]*.safetensors",
    EMBEDDINGS_FILE,
    SENTENCES_FILE,
    SINKS_FILE,
    "tokens-encoder.parquet",
    "tokens-decoder.parquet",
)
"""Glob patterns for every file that a store can hold besides its manifest."""

SOURCE_ROW = "source_row"
"""The column of the sentence table that gives each example's row in its source, counted from 0."""
HEAD_INDEX = "head_index"
"""The column of a treebank's token table that gives the `word_index` of each word's head, and -1 for the root."""
TOKEN_COLUMNS = {
    "sentence": pa.int64(),
    "position": pa.int64(),
    "start": pa.int64(),
    "end": pa.int64(),
    "token_id": pa.int64(),
    "token": pa.string(),
    "special": pa.bool_(),
    "word": pa.string(),
    "word_index": pa.int64(),
}


def tokens_file(stack: str) -> str:
    """Return the name of a stack's token table."""
    return f"tokens-{stack}.parquet"


def shard_file(index: int) -> str:
    """Return the name of a shard."""
    return f"shard-{index:05}.safetensors"
