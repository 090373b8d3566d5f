"""Running models: inputs, timing, statistics, profiles and output comparison."""
