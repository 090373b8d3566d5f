"""The runtimes' own profiles, read into time for each of the model's ops."""
