"""What any controller needs: a client, a queue, a leader and probes."""
