"""What a result depends on: code, libraries, and the inputs that are read at run time."""
