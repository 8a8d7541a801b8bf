"""The Lambda functions' wiring, one folder each, and the script that bundles them."""
