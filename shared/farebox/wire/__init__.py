"""Reading and splicing what travels: bytes in, bytes and facts out, with no I/O."""
