# Unpacks an installer's layers to /out/root, in order, as a container runtime would.

mkdir /out/root
for layer in /in/layers/*; do
    libdeflate-gzip -d -c "$layer" | tar --extract --no-same-owner -C /out/root
done
