"""The plain, typed values that the other packages pass on."""
