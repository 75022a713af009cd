#!/bin/sh
# An example of Karpenter's `join_script`, for an image whose kubelet comes from your own feature.
# An image with gpubake's feature `kubeadm` or `eks` needs no script.
#
# Your feature must bring kubelet with its unit, kubeadm and aws. The nodes' role must be allowed to
# read the parameter below, which holds a kubeconfig with the cluster's address, its CA and a
# bootstrap token.
set -eu

parameter=/kubeadm/discovery
discovery=/run/kubeadm-discovery.conf

# kubeadm refuses a node that does not forward.
echo net.ipv4.ip_forward=1 >/etc/sysctl.d/90-join.conf
sysctl --load=/etc/sysctl.d/90-join.conf

# AWS's cloud controller finds a node by its private DNS name, and Karpenter by its provider id.
name=$(cloud-init query ds.meta_data.local_hostname)
region=$(cloud-init query v1.region)
zone=$(cloud-init query v1.availability_zone)
instance=$(cloud-init query v1.instance_id)

flags="--cloud-provider=external --provider-id=aws:///$zone/$instance"
flags="$flags --node-labels=$GPUBAKE_NODE_LABELS --register-with-taints=$GPUBAKE_NODE_TAINTS"
echo "KUBELET_EXTRA_ARGS=$flags" >/etc/default/kubelet

install -m 0600 /dev/null "$discovery"
aws ssm get-parameter --region "$region" --name "$parameter" --with-decryption \
    --query Parameter.Value --output text >"$discovery"
kubeadm join --discovery-file "$discovery" --node-name "$name"
