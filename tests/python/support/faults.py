"""Faults that are put in the command's way from outside, with LD_PRELOAD."""

import subprocess

# As on a file system that uploads whole files, where rank 0 is the last to close a shared one.
LOST_WRITES = r"""
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t pwrite(int fd, const void *bytes, size_t size, off_t at)
{
    char link[40], path[4096] = "";
    const char *rank = getenv("SHARDWRIGHT_RANK");
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (rank && strcmp(rank, "0") && readlink(link, path, sizeof path - 1) > 0 &&
        (strstr(path, "/model.partial/") || strstr(path, "/joint")))
        return size;
    return syscall(SYS_pwrite64, fd, bytes, size, at);
}

ssize_t pwrite64(int fd, const void *bytes, size_t size, off64_t at)
{
    return pwrite(fd, bytes, size, at);
}
"""


def preloaded(folder, source, compiler="cc"):
    (folder / "fault.c").write_text(source)
    subprocess.run(
        [compiler, "-shared", "-fPIC", "fault.c", "-o", "fault.so"], cwd=folder, check=True
    )
    return str(folder / "fault.so")
