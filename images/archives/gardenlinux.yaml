url: https://packages.gardenlinux.io/gardenlinux
keys:
  fingerprints:
    - DEFD381C63B6BCA7BCCA5E7AD29C802475EDA2FB  # Garden Linux Maintainers
  url: https://raw.githubusercontent.com/gardenlinux/gardenlinux/main/keyring.gpg
