"""A web server on loopback, with ranges, ETags, a delay, planned failures and a record."""

import re
import threading
import time
import zlib
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


class Web(ThreadingHTTPServer):
    """Serves what `put` gave it, inside a `with` block.

    A fault is a status, or one of "hangs up", "stalls", "drops the connection", "answers short",
    "answers elsewhere", "ignores ranges" and "ignores conditions". Each request takes the next of
    `failures`, and once there are none, `manner`.
    """

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.times, self.sums, self.record = {}, {}, {}, []
        self.failures, self.manner, self.delay = [], "", 0
        self.validators = {"strong", "time"}  # Or "weak".
        self.ending = threading.Event()
        self.sent = []  # The start and stop of each range that was answered.
        self.meeting = None  # A barrier, at which each request waits for the others.

    def put(self, path, data):
        self.files[path], self.times[path] = data, self.times.get(path, 10**9) + 1
        self.sums[path] = zlib.crc32(data)

    @property
    def requests(self):
        """How many GETs there were."""
        return sum(request.method == "GET" for request in self.record)

    def validators_of(self, path):
        etag, found = f'"{self.sums[path]}"', {}
        if self.validators & {"strong", "weak"}:
            found["ETag"] = etag if "strong" in self.validators else f"W/{etag}"
        if "time" in self.validators:
            found["Last-Modified"] = formatdate(self.times[path], usegmt=True)
        return found

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *error):
        self.ending.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *request):
        """A client that has seen enough hangs up."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        web, path = self.server, self.path.partition("?")[0]
        web.record.append(SimpleNamespace(method=self.command, path=path, headers=self.headers))
        fault = web.failures.pop(0) if web.failures else web.manner
        time.sleep(web.delay)
        if web.meeting:
            web.meeting.wait()
        if fault == "stalls":
            web.ending.wait()
        if fault in ("hangs up", "stalls"):
            self.close_connection = True
        elif isinstance(fault, int) or path not in web.files:
            self.answer(fault if isinstance(fault, int) else 404)
        elif fault != "ignores conditions" and not self.holds(web.validators_of(path)):
            self.answer(412)
        else:
            self.send_file(web.files[path], web.validators_of(path), fault)

    do_HEAD = do_GET

    def holds(self, now):
        if wanted := self.headers["If-Match"]:
            return wanted == now.get("ETag") and not wanted.startswith("W/")
        return self.headers["If-Unmodified-Since"] in (None, now.get("Last-Modified"))

    def send_file(self, data, headers, fault):
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        status, body = 200, data
        if asked and fault != "ignores ranges":
            first, last = (int(end) + (fault == "answers elsewhere") for end in asked.groups())
            body = data[first : last + (fault != "answers short")]
            status = 206 if first < len(data) else 416
            self.server.sent.append((first, first + len(body)))
            headers["Content-Range"] = f"bytes {first}-{first + len(body) - 1}/{len(data)}"
        self.answer(status, body, headers, broken=fault == "drops the connection")

    def answer(self, status, body=b"", headers=(), broken=False):
        self.send_response(status)
        for name, value in {**dict(headers), "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.close_connection = broken
            self.wfile.write(body[: len(body) // 2] if broken else body)

    def log_message(self, *arguments):
        pass
