"""What runs on a node. It travels with the calls, so a node needs only Python. Nothing here is public."""
