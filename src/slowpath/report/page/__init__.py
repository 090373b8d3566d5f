"""The parts of the HTML page: what each says, its charts, and the template."""
