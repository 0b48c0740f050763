"""Size limits above which input is rejected. Keep docs/limits.md consistent with them."""

MAX_CONFIG_BYTES = 1_000_000
MAX_CONFIG_NODES = 100_000
"""Number of YAML nodes after alias expansion."""
MAX_CONFIG_CHARACTERS = 10_000_000
"""Total length of the YAML keys and scalars after alias expansion."""
MAX_CONFIG_DEPTH = 50
MAX_COLUMNS = 10_000
MAX_INSERTED_ROWS = 10_000_000
MAX_INSERTED_CELLS = 100_000_000
"""Number of rows that `frequency` inserts, times the number of columns."""
MAX_MODEL_BYTES = 4_000_000_000
MAX_MODEL_DOCUMENT_BYTES = 256_000_000
"""Size of the JSON document in a model file. Parsing it takes several times as much memory."""
MAX_JSON_LINE_BYTES = 64_000_000
"""Size of one record in a JSON Lines file."""
MAX_OBJECT_BYTES = 5_000_000_000
"""Size limit of one S3 copy request. A staged object is published with a single copy."""
