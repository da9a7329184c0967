"""Makes a guest's kernel and disks, from Debian's packages."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

KERNEL = "linux-image-cloud-amd64"  # It has ext4 and NVMe built in, so it needs no initramfs.
USERLAND = ["busybox-static", "libc6"]
NETWORK_MODULES = ["virtio*.ko*", "*failover.ko*"]
HOST_PROGRAMS = {"qemu-system-x86_64": "qemu-system-x86", "mke2fs": "e2fsprogs"}
SEARCH_PATH = os.environ["PATH"] + ":/usr/sbin:/sbin"


def call(*command, **options):
    settings = os.environ | {"PATH": SEARCH_PATH, "LC_ALL": "C", "DEBIAN_FRONTEND": "noninteractive"}
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=settings, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def prepare_host():
    """As root, installs what is missing. Anyone else is told what to install."""
    if not shutil.which("apt-get"):
        pytest.fail("the guest is made of Debian's packages, so run this on Debian or in a container of it")
    missing = [package for name, package in HOST_PROGRAMS.items() if not shutil.which(name, path=SEARCH_PATH)]
    if os.geteuid() == 0:
        call("apt-get", "update")
        call("apt-get", "install", "--yes", "--no-install-recommends", *missing)
    elif missing:
        pytest.fail(f"run: sudo apt-get install {' '.join(missing)}")


def unpack(package, destination, downloads):
    call("apt-get", "download", package, cwd=downloads)
    (archive,) = downloads.glob(f"{package}_*.deb")
    call("dpkg-deb", "--extract", archive, destination)


def make_system(folder):
    """Returns the kernel, and a folder that is the guest's root."""
    root, kernel = folder / "root", folder / "kernel"
    unpack(re.search(r"Depends: (linux-image-\S+)", call("apt-cache", "depends", KERNEL))[1], kernel, folder)
    for package in USERLAND:
        unpack(package, root, folder)
    # Later releases of Debian keep these under /usr alone.
    for name in ["bin", "lib", "lib64"]:
        if not (root / name).exists():
            (root / name).symlink_to(f"usr/{name}")

    (image,) = kernel.glob("boot/vmlinuz-*")
    modules = root / "lib/modules" / image.name.removeprefix("vmlinuz-")
    modules.mkdir(parents=True)
    for pattern in NETWORK_MODULES:
        for module in kernel.rglob(pattern):
            shutil.copy(module, modules)
    for name in ["busybox", "dev", "proc", "sys", "tmp", "models", "opt/ballast", "state"]:
        (root / name).mkdir(parents=True, exist_ok=True)
    shutil.copy(Path(__file__).with_name("init.sh"), root / "init")
    (root / "init").chmod(0o755)
    return image, root


def make_disk(content, image):
    """A sparse ext4 image of a folder, with room to spare."""
    call("mke2fs", "-q", "-t", "ext4", "-d", content, image, "8G")
    return image
