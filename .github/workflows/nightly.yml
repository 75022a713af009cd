# Shows that the shipped matrix still builds and boots as Debian moves on. It needs no secret.
name: nightly

on:
  schedule:
    - cron: 23 2 * * *
  workflow_dispatch:

permissions: {}

jobs:
  matrix:
    uses: ./.github/workflows/matrix.yml
    permissions: {contents: read, id-token: write}
    with:
      gpubake-repository: ${{ github.repository }}
      gpubake-ref: ${{ github.sha }}
      matrix: matrices/debian.yaml
      lock: true
