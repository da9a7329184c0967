"""An emulated Linux, with a shell on its console, and the packaged daemon in one of its cgroups."""

import queue
import re
import subprocess
import threading
import time

import grpc

from tests.deploy.tools import free_port
from tests.support.protos import Service

PATIENCE = 900  # Seconds. Emulation is some fifty times slower than the machine.


class Guest:
    def __init__(self, kernel, root, package, models):
        """All but the kernel are disk images. The guest reaches no network, but port 8001 can be called."""
        self.address = f"127.0.0.1:{free_port()}"
        command = ["qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-m", "3G", "-no-reboot"]
        command += ["-nodefaults", "-display", "none", "-serial", "stdio", "-kernel", kernel]
        command += ["-append", "console=ttyS0 root=/dev/nvme0n1 rootwait rw init=/init quiet panic=-1"]
        command += ["-nic", f"user,model=virtio-net-pci,restrict=on,hostfwd=tcp:{self.address}-:8001"]
        command += ["-device", "nvme,serial=disks"]
        for number, image in enumerate([root, package, models], 1):
            command += ["-drive", f"if=none,id=disk{number},file={image},format=raw,cache=unsafe"]
            command += ["-device", f"nvme-ns,drive=disk{number},nsid={number}"]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, errors="replace"
        )
        self.lines = queue.Queue()
        threading.Thread(target=self._read_console, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def _read_console(self):
        for line in self.process.stdout:
            self.lines.put(line)
        self.lines.put(None)

    def await_prompt(self):
        """Returns what the console showed until the guest was ready for a command."""
        output = ""
        while not (end := re.search(r"<<status (\d+)>>\n", output)):
            line = self.lines.get(timeout=PATIENCE)
            assert line is not None, f"the guest has stopped:\n{output}"
            output += line
        assert end[1] == "0", output
        return output[: end.start()]

    def run(self, command):
        """Runs one line of shell, which must succeed, and returns its output."""
        print(command, file=self.process.stdin, flush=True)
        return self.await_prompt()


class Cgroup:
    """One of the guest's, with a limit on memory. The guest has no swap."""

    def __init__(self, guest, name, limit):
        self.guest, self.path = guest, f"/sys/fs/cgroup/{name}"
        guest.run(f"mkdir {self.path}")
        self.set_limit(limit)

    def set_limit(self, limit):
        self.guest.run(f"echo {limit} >{self.path}/memory.max")

    def limit_writes(self, bytes_per_second):
        self.guest.run(f"echo $(cat /sys/block/nvme0n1/dev) wbps={bytes_per_second} >{self.path}/io.max")

    def command(self, command):
        return f"sh -c 'echo $$ >{self.path}/cgroup.procs && exec {command}'"

    def events(self):
        lines = self.guest.run(f"cat {self.path}/memory.events").splitlines()
        return {name: int(count) for name, count in map(str.split, lines)}

    def peak(self):
        return int(self.guest.run(f"cat {self.path}/memory.peak"))

    def processes(self):
        return self.guest.run(f"cat {self.path}/cgroup.procs").split()


class PackagedDaemon:
    """Runs in a cgroup, with /state as its state folder, until it is stopped."""

    def __init__(self, cgroup, *flags):
        self.cgroup, self.guest = cgroup, cgroup.guest
        # A file's pages are charged to whoever reads them first, and that is to be this daemon.
        self.guest.run("sync; echo 3 >/proc/sys/vm/drop_caches; : >/tmp/log")
        flags = ["--models /models --state-dir /state --listen 0.0.0.0:8001 --insecure", *flags]
        self.guest.run(f"{cgroup.command('ballastd ' + ' '.join(flags))} >>/tmp/log 2>&1 &")
        self.channel = grpc.insecure_channel(self.guest.address, [("grpc.enable_http_proxy", 0)])
        self.api = Service(self.channel, "ballast.v1.Ballast")

    def log(self):
        return self.guest.run("cat /tmp/log")

    def await_ready(self):
        deadline = time.monotonic() + PATIENCE
        while not re.search(r" ready\b", log := self.log()):
            assert time.monotonic() < deadline, log
            assert not log or self.cgroup.processes(), log
            time.sleep(1)

    def stop(self):
        self.channel.close()
        procs = f"{self.cgroup.path}/cgroup.procs"
        self.guest.run(f"echo 1 >{self.cgroup.path}/cgroup.kill; while grep -q . {procs}; do sleep 1; done")
