apt_label: Debian
snapshot: https://snapshot.debian.org/archive/debian
keys:
  fingerprints:
    - 04B54C3CDCA79751B16BC6B5225629DF75B188BD  # archive signing key, 13
    - B8B80B5B623EAB6AD8775C45B7C5D7D6350947F8  # archive signing key, 12
    - 41587F7DB8C774BCCF131416762F67A0B2C39DE4  # stable release key, 13
  package:
    archive: debian
    suite: trixie
    name: debian-archive-keyring
    file: usr/share/keyrings/debian-archive-keyring.gpg
