"""Servers on loopback that count their requests and can misbehave."""

import contextlib
import re
import socket
import socketserver
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


@contextlib.contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


class Web(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, folder, ranges=True):
        super().__init__(("127.0.0.1", 0), _Answer)
        self.folder, self.ranges = folder, ranges
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        # What goes wrong with the next answers of more than a byte: "drop", "short", "shifted" or a status.
        self.faults = iter(())
        self.omitted = ()
        self.admits = lambda request: True
        self.delay = self.sent = self.waiting = self.most_waiting = 0
        self.lock = threading.Lock()

    def handle_error(self, request, address):
        """Clients hang up on purpose."""


class _Answer(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server, path = self.server, self.server.folder / unquote(urlsplit(self.path).path).lstrip("/")
        server.requests.append((self.path, self.headers["Range"]))
        if not server.admits(self):
            return self.send_error(403)
        if path.is_dir():
            return self._send(200, {}, b"<!DOCTYPE HTML><ul></ul>")
        if not path.is_file():
            return self.send_error(404)
        with server.lock:
            server.waiting += 1
            server.most_waiting = max(server.most_waiting, server.waiting)
        time.sleep(server.delay)
        with server.lock:
            server.waiting -= 1
        return self._file(path)

    def _file(self, path):
        status = path.stat()
        headers = {
            "Last-Modified": formatdate(status.st_mtime, usegmt=True),
            "ETag": f'"{status.st_mtime_ns}"',
        }
        span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        fault = None if span and span[2] == "0" else next(self.server.faults, None)
        if isinstance(fault, int):
            return self.send_error(fault)
        if not (span and self.server.ranges):
            return self._send(200, headers, path.read_bytes(), fault)
        start, stop = int(span[1]), min(int(span[2]) + 1, status.st_size)
        if start >= status.st_size:
            return self.send_error(416)
        if fault == "shifted":
            start, stop = start + 1, stop + 1
        with path.open("rb") as file:
            file.seek(start)
            headers["Content-Range"] = f"bytes {start}-{stop - 1}/{status.st_size}"
            return self._send(206, headers, file.read(stop - start), fault)

    def _send(self, code, headers, body, fault=None):
        body = body[: len(body) // 2] if fault == "short" else body
        self.send_response(code)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            if name not in self.server.omitted:
                self.send_header(name, value)
        self.end_headers()
        self.close_connection = fault == "drop" or "Content-Length" in self.server.omitted
        self.server.sent += len(body)
        self.wfile.write(body[: len(body) // 2] if fault == "drop" else body)

    def log_message(self, *arguments):
        pass


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections on to a port, and cuts the next `drops` of them within a large answer."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Passing)
        self.port, self.drops = port, 0
        self.url = f"http://127.0.0.1:{self.server_address[1]}"


class _Passing(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.port)) as far, contextlib.suppress(OSError):
            threading.Thread(target=self._ask, args=(far,), daemon=True).start()
            passed = 0
            while data := far.recv(8192):
                passed += len(data)
                if passed > 50_000 and self.server.drops > 0:
                    self.server.drops -= 1
                    break
                self.request.sendall(data)
            self.request.shutdown(socket.SHUT_RDWR)

    def _ask(self, far):
        with contextlib.suppress(OSError):
            while data := self.request.recv(65536):
                far.sendall(data)
