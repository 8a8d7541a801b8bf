"""`make bench-features`: every feature, through the interface that users call, at three sizes."""
