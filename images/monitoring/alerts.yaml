# Only metrics that dcgm-exporter has by default. The ServiceMonitor adds the `node` label.
groups:
  - name: gpubake-gpus
    rules:
      # The gauge keeps the last Xid. These are the ones that a reset or a repair must follow, as
      # against those that a faulty program causes.
      - alert: GpuHardwareXid
        expr: >-
          max by (node, gpu) (
          DCGM_FI_DEV_XID_ERRORS == 48 or DCGM_FI_DEV_XID_ERRORS == 64 or
          DCGM_FI_DEV_XID_ERRORS == 74 or DCGM_FI_DEV_XID_ERRORS == 79 or
          DCGM_FI_DEV_XID_ERRORS == 95 or DCGM_FI_DEV_XID_ERRORS == 119 or
          DCGM_FI_DEV_XID_ERRORS == 120)
        labels: {severity: critical}
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.node }} reported Xid {{ $value }}.
          description: Drain the node and reboot it. Replace it if the error comes back.
      - alert: GpuRowRemapFailed
        expr: max by (node, gpu) (DCGM_FI_DEV_ROW_REMAP_FAILURE) > 0
        labels: {severity: critical}
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.node }} cannot work around bad memory.
          description: Drain the node and replace it.
      - alert: GpuMemoryErrors
        expr: max by (node, gpu) (increase(DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.node }} had an uncorrectable memory error.
          description: The spare row is used only after a reset. Drain the node and reboot it.
      - alert: GpuHot
        expr: max by (node, gpu) (DCGM_FI_DEV_GPU_TEMP) > 85
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ $labels.node }} is at {{ $value }} degrees Celsius.
          description: It will slow itself down. Check the cooling, or replace the node.
      - alert: GpuMissing
        expr: >-
          count by (node) (max by (node, gpu) (max_over_time(DCGM_FI_DEV_GPU_TEMP[1h])))
          > count by (node) (max by (node, gpu) (DCGM_FI_DEV_GPU_TEMP))
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} reports fewer GPUs than it did within the hour."
          description: Look for Xid 79 in its kernel log. Drain the node and reboot it.
      - alert: GpuExporterDown
        expr: up{job="nvidia-dcgm-exporter"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The GPU metrics of {{ $labels.node }} cannot be read.
          description: Check the node's driver pod, for which the exporter waits.
