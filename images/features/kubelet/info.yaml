description: The kubelet, and what it and common CNI and CSI plug-ins need of a node
type: element
features:
  include: [containerd, preload]
components: [kubelet, crictl, cni-plugins, pause]
