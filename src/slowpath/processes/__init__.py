"""Worker processes: choosing their interpreter, talking to them, and ending them."""
