"""`make bench`: poslab beside Eole, JoeyNMT and plain torch. docs/performance.md has the method."""
