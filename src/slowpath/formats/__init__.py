"""Model files: recognise, read into the graph view, edit and write."""
