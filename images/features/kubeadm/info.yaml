description: Joins a cluster with kubeadm, as Cluster API's nodes do
type: element
features:
  include: [kubelet]
components: [kubeadm]
