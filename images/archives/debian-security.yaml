apt_label: Debian-Security
snapshot: https://snapshot.debian.org/archive/debian-security
keys:
  fingerprints:
    - 5E04A1E3223A19A20706E20F9904613D4CCE68C6  # security archive signing key, 13
    - 05AB90340C0C5E797F44A8C8254CF3B5AEC0A8F0  # security archive signing key, 12
  package:
    archive: debian
    suite: trixie
    name: debian-archive-keyring
    file: usr/share/keyrings/debian-archive-keyring.gpg
