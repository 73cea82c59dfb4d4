"""Pop consumption. Apache has it from version 5, whose servers need a network of their own."""
