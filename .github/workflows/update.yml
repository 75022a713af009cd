# Opens a pull request with the newer kernels, drivers, toolkits and security fixes.
name: update

on:
  workflow_call:
    inputs:
      gpubake-repository:
        description: The repository of gpubake, as OWNER/NAME.
        type: string
        required: true
      gpubake-ref:
        description: Its commit or tag.
        type: string
        required: true
      matrix:
        type: string
        default: matrix.yaml
    secrets:
      token:
        description: In place of GITHUB_TOKEN, whose pull requests start no workflow.

permissions: {}

defaults:
  run: {shell: bash}

env:
  GPUBAKE_MIRROR_DEBIAN: ${{ vars.GPUBAKE_MIRROR_DEBIAN }}
  GPUBAKE_MIRROR_DEBIAN_SECURITY: ${{ vars.GPUBAKE_MIRROR_DEBIAN_SECURITY }}

jobs:
  update:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions: {contents: write, pull-requests: write}
    env:
      MATRIX: ${{ inputs.matrix }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {persist-credentials: false}
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          repository: ${{ inputs.gpubake-repository }}
          ref: ${{ inputs.gpubake-ref }}
          path: .gpubake
          persist-credentials: false
      - uses: ./.gpubake/.github/actions/setup
      - run: gpubake update --matrix "$MATRIX" | tee "$RUNNER_TEMP/summary.md" >>"$GITHUB_STEP_SUMMARY"
      - name: Open or renew the pull request
        env:
          GH_TOKEN: ${{ secrets.token || github.token }}
        run: .gpubake/.github/actions/propose.sh "$MATRIX" "$RUNNER_TEMP/summary.md"
