"""Time by op, and what each op could take at best."""
