"""Recurrent loops, written so that a step costs no more than its cell."""
