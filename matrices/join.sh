#!/bin/sh
# The join script of pools.yaml, for a kubeadm cluster. It expects a feature of yours to have put
# kubelet, kubeadm and a discovery file into the image.
set -eu

# Karpenter matches a node to its instance by the provider id.
zone=$(cloud-init query v1.availability_zone)
instance=$(cloud-init query v1.instance_id)

cat >/etc/default/kubelet <<END
KUBELET_EXTRA_ARGS=--provider-id=aws:///$zone/$instance --node-labels=$GPUBAKE_NODE_LABELS --register-with-taints=$GPUBAKE_NODE_TAINTS
END
kubeadm join --discovery-file /etc/kubernetes/discovery.conf
