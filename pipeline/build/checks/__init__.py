"""Static evidence: facts read from the built bytes, and the rules that they must meet."""
