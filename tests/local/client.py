"""A client of the sandbox's proxy, for what curl cannot do. The first argument names a function."""

import os
import socket
import sys
import time
from urllib.parse import urlsplit


def connect():
    proxy = urlsplit(os.environ["http_proxy"])
    return socket.create_connection((proxy.hostname, proxy.port))


def send(stream, method, target, *headers):
    url = target if method == "CONNECT" else f"http://{target}"
    stream.sendall("\r\n".join([f"{method} {url} HTTP/1.1", "Host: a", *headers, "", ""]).encode())


def read_response(stream):
    """The status and the headers. The body is read and dropped."""
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        byte = stream.recv(1)
        if not byte:
            return "closed", {}
        head += byte
    first, *lines = head.decode().lower().strip().split("\r\n")
    fields = dict(line.split(": ", 1) for line in lines)
    if int(fields.get("content-length", 0)):
        stream.recv(int(fields["content-length"]), socket.MSG_WAITALL)
    return first.split()[1], fields


def tunnel(target):
    stream = connect()
    send(stream, "CONNECT", target)
    assert read_response(stream)[0] == "200"
    return stream


def wait_for(file):
    while not os.path.exists(file):
        time.sleep(0.05)


def requests(*steps):
    """Each step is a URL, or a file to wait for."""
    stream = connect()
    for step in steps:
        if "/" in step:
            send(stream, "GET", step)
            print(read_response(stream)[0], flush=True)
        else:
            wait_for(step)


def upgrade(target):
    stream = connect()
    send(stream, "GET", target, "Connection: keep-alive, Upgrade", "Upgrade: echo")
    status, fields = read_response(stream)
    stream.sendall(b"hello")
    print(status, fields["upgrade"], stream.recv(5, socket.MSG_WAITALL).decode())


def finish_sending(stream):
    stream.shutdown(socket.SHUT_WR)
    print(stream.makefile().read())


def half_close(target):
    stream = connect()
    send(stream, "GET", target)
    finish_sending(stream)


def half_close_tunnel(target):
    finish_sending(tunnel(target))


def headers(target, count):
    stream = connect()
    send(stream, "GET", target, *(f"X-{n}: a" for n in range(int(count))))
    status, fields = read_response(stream)
    print(status, sum(name.startswith("x-") for name in fields))


def send_and_leave(target):
    """Sends until every buffer on the way is full."""
    stream, sent = tunnel(target), 0
    stream.settimeout(0.2)
    try:
        while sent < 64 << 20:
            sent += stream.send(bytes(1 << 16))
    except socket.timeout:
        pass
    print(sent)


def give_up(method, target, count):
    """Every other tunnel is left only once it is open."""
    for n in range(int(count)):
        with connect() as stream:
            send(stream, method, target)
            if method == "CONNECT" and n % 2:
                read_response(stream)


def hold(target, count, until):
    streams = [tunnel(target) for _ in range(int(count))]
    open("held", "w").close()
    wait_for(until)
    for stream in streams:
        stream.close()


globals()[sys.argv[1].replace("-", "_")](*sys.argv[2:])
