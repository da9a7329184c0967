"""A stand-in for /proc and /sys, which the daemon reads through --system-root."""


class Machine:
    """A folder like /proc and /sys, for a daemon two cgroups deep, with a limit on the outer one."""

    def __init__(self, root, version, limit):
        self.root, self.version = root, version
        self.write("proc/meminfo", f"MemTotal: {16 << 20} kB\nMemAvailable: {12 << 20} kB\n")
        self.write("proc/self/cgroup", "0::/pod/app\n" if version == 2 else "4:memory:/pod/app\n")
        self.write(
            "proc/self/mountinfo",
            "1 1 0:1 / /sys/fs/cgroup rw - "
            + ("cgroup2 none rw\n" if version == 2 else "cgroup none rw,memory\n"),
        )
        self.limit(limit)

    def limit(self, size):
        self.write(f"sys/fs/cgroup/pod/memory.{'max' if self.version == 2 else 'limit_in_bytes'}", size)

    def write(self, name, content):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / "draft").write_text(str(content))
        (self.root / "draft").rename(self.root / name)

    def fill(self, used):
        self.write(f"sys/fs/cgroup/pod/memory.{'current' if self.version == 2 else 'usage_in_bytes'}", used)
