name: Set up gpubake
description: Puts this checkout's gpubake on the path, and lets it use user namespaces and KVM.
runs:
  using: composite
  steps:
    - shell: bash
      run: |
        realpath "$GITHUB_ACTION_PATH/../../.." >>"$GITHUB_PATH"
        if [ -e /proc/sys/kernel/apparmor_restrict_unprivileged_userns ]; then
          sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0
        fi
        if [ -e /dev/kvm ]; then sudo chmod a+rw /dev/kvm; fi
