"""Loads that the benchmark runs in a guest. Those that end print their rate."""

import ctypes
import mmap
import os
import random
import socket
import struct
import sys
import time

BLOCK = 4096
DEPTH = 32
# A load ends after this many requests or seconds, whichever comes first.
MOST_REQUESTS = 8192
SECONDS = 3
CHUNK = 256 << 10
SYS_IO_SETUP, SYS_IO_GETEVENTS, SYS_IO_SUBMIT = 206, 208, 209
# These are the kernel's struct iocb and struct io_event.
REQUEST = struct.Struct("QIIHhIQQqQII")
EVENT = struct.Struct("QQqq")

libc = ctypes.CDLL(None, use_errno=True)


def syscall(*arguments: int) -> int:
    result: int = libc.syscall(*map(ctypes.c_long, arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def address(memory: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def at_depth(path: str, write: bool) -> float:
    """Keep DEPTH requests for random blocks in flight. All are made in advance."""
    fd = os.open(path, os.O_RDWR | os.O_DIRECT)
    blocks = os.fstat(fd).st_size // BLOCK
    data = mmap.mmap(-1, BLOCK)
    requests = mmap.mmap(-1, MOST_REQUESTS * REQUEST.size)
    pointers = mmap.mmap(-1, MOST_REQUESTS * 8)
    events = mmap.mmap(-1, DEPTH * EVENT.size)
    buffer, first_request, first_pointer = map(address, (data, requests, pointers))
    for i, block in enumerate(random.Random(1).sample(range(blocks), MOST_REQUESTS)):
        offset = block * BLOCK
        requests.write(REQUEST.pack(0, 0, 0, write, 0, fd, buffer, BLOCK, offset, 0, 0, 0))
        pointers.write((first_request + i * REQUEST.size).to_bytes(8, "little"))
    context = ctypes.c_long()
    syscall(SYS_IO_SETUP, DEPTH, ctypes.addressof(context))

    sent = done = 0
    began = time.monotonic()
    while done < MOST_REQUESTS and time.monotonic() < began + SECONDS:
        room = min(DEPTH - (sent - done), MOST_REQUESTS - sent)
        sent += syscall(SYS_IO_SUBMIT, context.value, room, first_pointer + 8 * sent)
        ended = syscall(SYS_IO_GETEVENTS, context.value, 1, DEPTH, address(events), 0)
        if any(event[2] != BLOCK for event in EVENT.iter_unpack(events[: ended * EVENT.size])):
            raise OSError("a request failed")
        done += ended
    return done / (time.monotonic() - began)


def with_fsync(path: str) -> float:
    """Write a block and wait until it is on the disk, again and again."""
    fd = os.open(path, os.O_RDWR)
    done = 0
    began = time.monotonic()
    while done < MOST_REQUESTS and time.monotonic() < began + SECONDS:
        os.pwrite(fd, bytes(BLOCK), done * BLOCK)
        os.fsync(fd)
        done += 1
    return done / (time.monotonic() - began)


def fetch(host: str, port: int) -> float:
    """Read from the benchmark's source, and return the MiB a second."""
    chunk = bytearray(CHUNK)
    received = 0
    with socket.create_connection((host, port)) as conn:
        conn.sendall(b"down\n")
        conn.recv_into(chunk)
        began = time.monotonic()
        while time.monotonic() < began + SECONDS:
            n = conn.recv_into(chunk)
            if n == 0:
                raise EOFError("the source hung up")
            received += n
    return received / (1 << 20) / (time.monotonic() - began)


def serve_stream(conn: socket.socket, path: str) -> None:
    """Take or send as many bytes as the host asks for, with or without the file."""
    way, size = conn.recv(64).decode().split()
    left = int(size)
    chunk = memoryview(bytearray(CHUNK))
    conn.sendall(b".")
    flags = os.O_CREAT | os.O_RDWR | (os.O_TRUNC if way == "store" else 0)
    fd = os.open(path, flags)
    while left > 0:
        part = chunk[: min(left, CHUNK)]
        if way in ("take", "store"):
            part = part[: conn.recv_into(part)]
        if way == "store":
            os.write(fd, part)
        if way == "load":
            part = part[: os.readv(fd, [part])]
        if not part:
            raise EOFError("the stream was cut short")
        if way in ("send", "load"):
            conn.sendall(part)
        left -= len(part)
    if way == "store":
        os.fsync(fd)
    os.close(fd)
    conn.sendall(b".")
    conn.recv(1)


def serve_streams(port: int, path: str) -> None:
    listener = socket.socket(socket.AF_VSOCK)
    listener.bind((socket.VMADDR_CID_ANY, port))
    listener.listen()
    if os.fork() != 0:
        return
    while True:
        conn, _ = listener.accept()
        with conn:
            serve_stream(conn, path)


match sys.argv[1:]:
    case ["read" | "write" as kind, file]:
        print(at_depth(file, kind == "write"))
    case ["fsync", file]:
        print(with_fsync(file))
    case ["fetch", name, number]:
        print(fetch(name, int(number)))
    case ["streams", number, file]:
        serve_streams(int(number), file)
    case _:
        sys.exit("unknown load")
