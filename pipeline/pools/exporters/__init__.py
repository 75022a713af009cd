"""One module for each consumer: from a cluster to the files that it takes."""
