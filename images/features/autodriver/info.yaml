description: Picks, pulls and runs an installer at boot, for clusters without the GPU Operator
type: element
features:
  include: [cloud, nvidia]
gpubake_modules:
  - autodriver/*.py
  - gpus.py
  - driver/driver_root.py
  - driver/errors.py
  - driver/fit.py
  - driver/kmod.py
  - driver/machine.py
  - driver/state.py
