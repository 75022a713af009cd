runtime-endpoint: unix:///run/containerd/containerd.sock
image-endpoint: unix:///run/containerd/containerd.sock
# In seconds. The default of 2 is too short for a busy node.
timeout: 30
