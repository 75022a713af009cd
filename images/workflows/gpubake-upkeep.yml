# Proposes updates, ends what EC2 tests have left, and verifies the store.
name: gpubake upkeep

on:
  schedule:
    - cron: 41 7 * * *
  workflow_dispatch:

permissions: {}

concurrency: gpubake-upkeep

jobs:
  update:
    uses: OWNER/gpubake/.github/workflows/update.yml@REF
    permissions: {contents: write, pull-requests: write}
    with:
      gpubake-repository: OWNER/gpubake
      gpubake-ref: REF
    secrets:
      token: ${{ secrets.GPUBAKE_PULL_REQUEST_TOKEN }}

  upkeep:
    if: vars.GPUBAKE_BUILD_ROLE
    uses: OWNER/gpubake/.github/workflows/upkeep.yml@REF
    permissions: {contents: read, id-token: write}
    with:
      gpubake-repository: OWNER/gpubake
      gpubake-ref: REF
      region: ${{ vars.GPUBAKE_REGION || 'us-east-1' }}
      bucket: ${{ vars.GPUBAKE_BUCKET }}
      build-role: ${{ vars.GPUBAKE_BUILD_ROLE }}
    secrets:
      GPUBAKE_DOCKER_CONFIG: ${{ secrets.GPUBAKE_DOCKER_CONFIG }}
