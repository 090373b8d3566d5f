"""What maintainers ask for: a script that shows one op's slowdown, and a report to paste."""
