# The programs that come from outside apt. docs/reference/components.md describes them for users,
# and pipeline/formats/components.py explains the keys.

# A build is one compile of one Go module. Editing it makes everyone compile it again.
# A build with neither `version` nor `follows` gets its version from the matrix key of its name.
builds:
  containerd:
    module: github.com/containerd/containerd/v2
    programs: [cmd/containerd, cmd/containerd-shim-runc-v2, cmd/ctr]
    tags: [urfave_cli_no_docs]
    # Each pod has a shim, which needs less memory without gRPC.
    extra_tags: {cmd/containerd-shim-runc-v2: [no_grpc]}
    stamps: [github.com/containerd/containerd/v2/version.Version=v$version]

  runc:
    module: github.com/opencontainers/runc
    follows: {build: containerd, match: file, file: script/setup/runc-version}
    programs: [.]
    tags: [seccomp, urfave_cli_no_docs]
    cgo: true
    packages: [libseccomp-dev, pkgconf]
    stamps: [main.version=$version]

  kubernetes:
    module: k8s.io/kubernetes
    programs: [cmd/kubeadm, cmd/kubelet]
    c_programs: [build/pause/linux/pause.c]
    tags: &kubernetes-tags [grpcnotrace, notest, selinux]
    cgo: true
    stamps: &kubernetes-stamps
      - k8s.io/client-go/pkg/version.gitCommit=
      - k8s.io/client-go/pkg/version.gitMajor=$major
      - k8s.io/client-go/pkg/version.gitMinor=$minor
      - k8s.io/client-go/pkg/version.gitVersion=v$version
      - k8s.io/component-base/version.gitCommit=
      - k8s.io/component-base/version.gitMajor=$major
      - k8s.io/component-base/version.gitMinor=$minor
      - k8s.io/component-base/version.gitVersion=v$version

  control-plane:
    module: k8s.io/kubernetes
    follows: {build: kubernetes, match: version}
    programs: [cmd/kube-apiserver, cmd/kube-controller-manager, cmd/kube-proxy, cmd/kube-scheduler]
    tags: *kubernetes-tags
    stamps: *kubernetes-stamps
    # It only serves a test, so a short compile matters more than fast programs.
    optimise: false

  crictl:
    module: sigs.k8s.io/cri-tools
    follows: {build: kubernetes, match: series}
    programs: [cmd/crictl]
    stamps: [sigs.k8s.io/cri-tools/pkg/version.Version=v$version]

  cni-plugins:
    module: github.com/containernetworking/plugins
    version: 1
    programs:
      # What pod networks such as Flannel, kubenet and Amazon's VPC CNI call.
      - plugins/ipam/host-local
      - plugins/main/bridge
      - plugins/main/loopback
      - plugins/main/ptp
      - plugins/meta/bandwidth
      - plugins/meta/firewall
      - plugins/meta/portmap
      - plugins/meta/tuning
      # For a pod's second network, as RDMA needs it.
      - plugins/ipam/static
      - plugins/main/host-device
      - plugins/main/ipvlan
      - plugins/main/macvlan
      - plugins/meta/sbr
    stamps: [github.com/containernetworking/plugins/pkg/utils/buildversion.BuildVersion=v$version]

  ecr-credential-provider:
    module: k8s.io/cloud-provider-aws
    follows: {build: kubernetes, match: series}
    programs: [cmd/ecr-credential-provider]
    stamps: [main.gitVersion=v$version]

  nodeadm:
    module: github.com/awslabs/amazon-eks-ami/nodeadm
    # Its module has no releases. This is Go's name for a commit of February 2024.
    version: 0.0.0-20240229193347-cfab22a10647
    programs: [cmd/nodeadm]

# A component is what a feature can ask for: programs of one build, and their place in the image.
components:
  cni-plugins: {build: cni-plugins, to: /usr/lib/cni}
  containerd: {build: containerd, to: /usr/bin}
  crictl: {build: crictl, to: /usr/bin}
  ecr-credential-provider:
    build: ecr-credential-provider
    to: /usr/lib/kubernetes/credential-providers
  kubeadm: {build: kubernetes, programs: [kubeadm], to: /usr/bin}
  kubelet: {build: kubernetes, programs: [kubelet], to: /usr/bin}
  nodeadm: {build: nodeadm, to: /usr/bin}
  pause:
    build: kubernetes
    programs: [pause]
    container_image: localhost/kubernetes/pause:latest
    to: /usr/lib/gpubake/preload
  runc: {build: runc, to: /usr/bin}
