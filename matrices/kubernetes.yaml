# yaml-language-server: $schema=matrix.schema.json
# Nodes with a kubelet: one image that joins by kubeadm, and one that joins EKS.
schema: 1
name: gpu-node
toolkit: 1.20.2
containerd: 2.3
kubernetes: [1.36]
flavors: [kvm-kubeadm, aws-eks]
architectures: [amd64]
os:
  - {version: 13.0.0, base: debian-13, kernel: newest}
drivers:
  - {version: 550, source: debian-13, modules: [open, proprietary]}
