#!/bin/bash
# Process 1 of a node, in fresh namespaces. When it ends, everything on the node ends.
# Usage: boot.sh NAME MACHINE DISK [CONTROLLERS...]; with no controllers, cgroups are v2.
set -euo pipefail
name=$1 machine=$2 disk=$3
shift 3

echo "$name" > /proc/sys/kernel/hostname
mount --make-rshared /
for folder in /run /var/lib /var/log; do mount -t tmpfs -o mode=755 tmpfs "$folder"; done
mkdir /run/machine /var/lib/{containerd,kubelet} /run/sysctl
mount --bind "$machine" /run/machine
for folder in containerd kubelet; do
  mkdir -p "$disk/$folder"
  mount --bind "$disk/$folder" "/var/lib/$folder"
done
# The runner looks for the kubelet's folder under the machine's root.
mkdir -p /run/machine/var/lib/kubelet
mount --bind /var/lib/kubelet /run/machine/var/lib/kubelet
# A pod that mounts / gets the machine (see runtime.py), so the agent's folder must be the same in both.
mkdir -p /var/lib/gpugate /run/machine/var/lib/gpugate
mount --bind /run/machine/var/lib/gpugate /var/lib/gpugate
mount --bind "$machine/proc/sys/kernel/random/boot_id" /proc/sys/kernel/random/boot_id

# The kubelet would write these host-wide settings; it finds them already as it wants them.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  copy=/run/sysctl/$(basename "${setting%=*}")
  echo "${setting#*=}" > "$copy"
  mount --bind "$copy" "/proc/sys/${setting%=*}"
done
echo 1 > /proc/sys/net/ipv4/ip_forward

# The machine's name server is outside the sandbox.
touch /run/resolv.conf
if [ -e /etc/resolv.conf ]; then mount --bind /run/resolv.conf /etc/resolv.conf; fi

# Mounted afresh, these show the node's own network devices and the node's own cgroup as the root.
mount -t sysfs sysfs /sys
if [ $# = 0 ]; then
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
else
  mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
  for controllers in "$@"; do
    folder=/sys/fs/cgroup/${controllers#name=}
    mkdir "$folder"
    if [[ $controllers == name=* ]]; then controllers=none,$controllers; fi
    mount -t cgroup -o "$controllers" cgroup "$folder"
  done
fi

echo "booted $(cat /proc/sys/kernel/random/boot_id)"
read -r _ || true # until the sandbox's owner ends; bash reaps orphans meanwhile
