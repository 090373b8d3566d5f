"""Rules on slow ops, and on slow ways to write one."""
