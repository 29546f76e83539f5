"""`random_files.py SEED COUNT [kind]` does random things to files in the working folder, and prints each outcome."""

import ctypes
import errno
import os
import random
import struct
import sys

libc = ctypes.CDLL(None, use_errno=True)
# As in the jail, root is to be an ordinary user.
libc.capset(ctypes.create_string_buffer(struct.pack("Ii", 0x20080522, 0)), bytes(24))
choose = random.Random(sys.argv[1])
# Folders that their owner cannot enter hide changes from the journal as well.
FOLDER_MODES = [0o755, 0o700, 0o777, 0o555] + [0o300, 0o600] * (len(sys.argv) > 3)


def path():
    names = choose.choices(["a", "b", "c", "é d", "."], [5, 5, 3, 1, 0.3], k=choose.choice([1, 1, 1, 2, 2, 3]))
    return "/".join(names) + "/" * (choose.random() < 0.05)


def write():
    flags = choose.choice([os.O_WRONLY, os.O_RDWR, os.O_RDWR, os.O_RDONLY]) | os.O_NONBLOCK
    for flag, share in (
        (os.O_CREAT, 0.8),
        (os.O_TRUNC, 0.3),
        (os.O_APPEND, 0.3),
        (os.O_EXCL, 0.1),
        (os.O_NOFOLLOW, 0.1),
    ):
        flags |= flag * (choose.random() < share and (flag != os.O_TRUNC or flags & os.O_ACCMODE))
    data, mode = choose.randbytes(choose.randrange(9)), choose.choice([0o666, 0o777, 0o640, 0o444])
    fd = os.open(path(), flags, mode)
    try:
        if flags & os.O_ACCMODE and os.path.isfile(fd):
            os.write(fd, data)
    finally:
        os.close(fd)


def chmod():
    name, modes = path(), choose.choices(FOLDER_MODES) + choose.choices([0o644, 0o755, 0o400, 0o600])
    os.chmod(name, modes[not os.path.isdir(name)])


def rename_with_flags():
    if libc.renameat2(-100, path().encode(), -100, path().encode(), choose.choice([1, 2])):
        raise OSError(ctypes.get_errno(), "")


def in_folder():
    name, act = path(), choose.choice([os.mkdir, os.unlink, os.rmdir])
    fd = os.open(path(), os.O_PATH)
    try:
        act(name, dir_fd=fd)
    finally:
        os.close(fd)


ACTS = {
    "write": (write, 8),
    "mkdir": (lambda: os.mkdir(path(), choose.choice(FOLDER_MODES)), 6),
    "rename": (lambda: os.rename(path(), path()), 5),
    "renameat2": (rename_with_flags, 2),
    "unlink": (lambda: os.unlink(path()), 3),
    "rmdir": (lambda: os.rmdir(path()), 2),
    "at": (in_folder, 2),
    "symlink": (lambda: os.symlink(path(), path()), 2),
    "link": (lambda: os.link(path(), path(), follow_symlinks=False), 2),
    "fifo": (lambda: os.mkfifo(path()), 0.3),
    "chmod": (chmod, 2),
    "truncate": (lambda: os.truncate(path(), choose.randrange(9)), 1),
    "utime": (lambda: os.utime(path(), ns=(1, choose.randrange(10**18)), follow_symlinks=choose.random() < 0.7), 1),
    "umask": (lambda: os.umask(choose.choice([0o022, 0o077, 0])), 0.5),
}

os.umask(0o022)
for name in choose.choices(list(ACTS), [weight for _, weight in ACTS.values()], k=int(sys.argv[2])):
    try:
        ACTS[name][0]()
        print(name, end=" ")
    except OSError as error:
        print(f"{name}:{errno.errorcode[error.errno]}", end=" ")
