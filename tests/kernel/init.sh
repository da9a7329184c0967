#!/bin/busybox sh
# The guest's first process. It mounts the disks, brings up the network, and then runs each line of the console.
export PATH=/busybox:/opt/ballast/bin
/bin/busybox --install -s /busybox
set -e
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup
echo +memory +io >/sys/fs/cgroup/cgroup.subtree_control
mount -o ro /dev/nvme0n2 /opt/ballast
mount -o ro /dev/nvme0n3 /models

depmod
modprobe virtio_pci
modprobe virtio_net
ip link set lo up
ip link set eth0 up
ip address add 10.0.2.15/24 dev eth0

dmesg -n 1 # The kernel's reports would be mixed into the commands' output.
stty -echo -onlcr
set +e
echo "<<status 0>>"
while read -r line; do
  (eval "$line") </dev/null
  echo "<<status $?>>"
done
