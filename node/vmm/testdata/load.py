"""Keeps a guest's disk, network and free memory busy, and checks all that it reads back.

Its arguments are the address and port of an echo server. It prints only what goes wrong.
"""

import mmap
import os
import socket
import sys
import time

PAGE = 4096
BLOCK = 256 << 10
SEED = os.urandom(2 * BLOCK)


def fresh(size):
    return mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)


def blocks():
    """Yields blocks, each unlike the last."""
    while True:
        for start in range(0, BLOCK, 61):
            yield SEED[start : start + BLOCK]


def use_disk(path):
    """Direct reads have the hypervisor, and not the guest, write the guest's pages."""
    file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_DIRECT)
    for turn, block in enumerate(blocks()):
        offset = turn % 16 * BLOCK
        with fresh(BLOCK) as written, fresh(BLOCK) as read:
            written[:] = block
            os.pwrite(file, written, offset)
            os.preadv(file, [read], offset)
            assert read[:] == block, "the disk returned other bytes"


def use_network():
    while True:
        try:
            with socket.socket() as server:
                server.connect((sys.argv[1], int(sys.argv[2])))
                echo(server)
        except OSError:
            # A clone's connections are cut.
            time.sleep(0.05)


def echo(server):
    for block in blocks():
        sent = block[: 32 << 10]
        server.sendall(sent)
        received = b""
        while len(received) < len(sent):
            part = server.recv(len(sent))
            if not part:
                return
            received += part
        assert received == sent, "the network returned other bytes"


def use_memory():
    """The guest reports pages as free two seconds after they are, and later takes them again."""
    size = 8 << 20
    while True:
        marks = os.urandom(size // PAGE)
        with fresh(size) as memory:
            memory.madvise(mmap.MADV_HUGEPAGE)
            memory[::PAGE] = marks
            time.sleep(1)
            assert memory[::PAGE] == marks, "memory changed"
        time.sleep(3)


for work, args in (use_disk, ["/one"]), (use_disk, ["/two"]), (use_network, []), (use_memory, []):
    if os.fork() == 0:
        work(*args)
