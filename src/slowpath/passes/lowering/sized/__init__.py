"""Lowerings that write the declared sizes into the file, for a delegate that takes no other sizes anyway."""
