#!/bin/bash
# usage: enter.sh ROOT DIRECTORY... -- COMMAND...
#
# Runs COMMAND inside the Debian root ROOT, with each DIRECTORY visible at its own path and the outer
# system at /outer. The mounts are private, and vanish when COMMAND ends.
set -euo pipefail
[ -n "${ENTERED:-}" ] || ENTERED=1 exec unshare --mount "$0" "$@"

root=$1
shift
bind_mount() { mkdir -p "$root$2" && mount --rbind "$1" "$root$2"; }
bind_mount / /outer
mount -t proc proc "$root/proc"
bind_mount /dev /dev
while [ "$1" != -- ]; do
  bind_mount "$1" "$1"
  shift
done
shift
exec chroot "$root" "$@"
