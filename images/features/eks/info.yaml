description: Joins an Amazon EKS cluster with nodeadm, from a NodeConfig in the user data
type: element
features:
  include: [cloud, kubelet]
components: [nodeadm, ecr-credential-provider]
gpubake_modules:
  - eks/*.py
