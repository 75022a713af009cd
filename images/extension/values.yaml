# The keys of extension.yaml that the process reads, such as `manifest` and `image_names`.
settings: {}
# The text of each key that may have signed the manifest.
publicKeys: []

# Variables that are kept in a Secret, such as AWS_ACCESS_KEY_ID for a store in S3.
secretEnvironment: {}
# For a role that the cloud gives to the pod, such as eks.amazonaws.com/role-arn.
serviceAccountAnnotations: {}
imagePullSecrets: []

# One does the work. The other takes over within seconds.
replicas: 2
port: 8080
priorityClassName: gardener-system-900
resources:
  requests: {cpu: 50m, memory: 200Mi}
# Whether the store has a private address, such as that of an endpoint inside the seed's network.
privateNetworks: false
