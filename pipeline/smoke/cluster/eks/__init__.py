"""Imitates, on loopback, what AWS answers a node that joins EKS. AWS itself is never asked."""
