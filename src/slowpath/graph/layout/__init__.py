"""Which transposes cancel once the ops between them work on the other layout, for every format."""
