"""All that touches a live runtime.

This package runs in the user's interpreter, started by file path. It therefore imports only the standard
library, NumPy and the runtime, uses relative imports, and stays valid on Python 3.7.
"""
