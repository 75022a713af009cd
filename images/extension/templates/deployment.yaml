apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gpubake.metadata" . | nindent 2 }}
    # Gardener then spreads the pods over the seed's nodes and zones.
    high-availability-config.resources.gardener.cloud/type: controller
spec:
  replicas: {{ .Values.replicas }}
  revisionHistoryLimit: 2
  selector:
    matchLabels:
      {{- include "gpubake.labels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gpubake.labels" . | nindent 8 }}
        networking.gardener.cloud/to-dns: allowed
        networking.gardener.cloud/to-runtime-apiserver: allowed
        networking.gardener.cloud/to-public-networks: allowed
        {{- if .Values.privateNetworks }}
        networking.gardener.cloud/to-private-networks: allowed
        {{- end }}
      annotations:
        # The process reads its settings once.
        checksum/settings: {{ include (print $.Template.BasePath "/settings.yaml") . | sha256sum }}
        prometheus.io/name: gpubake-extension
        prometheus.io/port: {{ .Values.port | quote }}
        prometheus.io/scrape: "true"
    spec:
      serviceAccountName: gpubake-extension
      priorityClassName: {{ .Values.priorityClassName | quote }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector:
        kubernetes.io/arch: amd64
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: extension
          image: {{ .Values.image | quote }}
          args:
            - --settings=/etc/gpubake/extension.yaml
            - --address=$(POD_IP)
            - --port={{ .Values.port }}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          envFrom:
            - secretRef: {name: gpubake-extension-environment}
          ports:
            - {name: metrics, containerPort: {{ .Values.port }}}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 10
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: settings, mountPath: /etc/gpubake, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: settings
          secret: {secretName: gpubake-extension}
        - name: scratch
          emptyDir: {}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "gpubake.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "gpubake.labels" . | nindent 6 }}
---
# Nothing calls it. Its annotations make Gardener let the seed's Prometheus reach the pods.
apiVersion: v1
kind: Service
metadata:
  {{- include "gpubake.metadata" . | nindent 2 }}
  annotations:
    networking.resources.gardener.cloud/from-all-seed-scrape-targets-allowed-ports: '[{"port":{{ .Values.port }},"protocol":"TCP"}]'
    networking.resources.gardener.cloud/namespace-selectors: '[{"matchLabels":{"kubernetes.io/metadata.name":"garden"}}]'
    networking.resources.gardener.cloud/pod-label-selector-namespace-alias: extensions
spec:
  selector:
    {{- include "gpubake.labels" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.port }}}
