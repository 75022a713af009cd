"""What a node of EKS does around nodeadm, so that an old and a current one both work."""
