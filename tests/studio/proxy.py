"""A proxy on loopback between the backend and the tests' Label Studio, which fails on demand."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

HANG_UP = object()


@dataclass
class Call:
    method: str
    path: str
    headers: dict
    body: bytes


class Proxy:
    """`fault(call)` may return a response to give instead, or HANG_UP. It can call `forward` itself."""

    def __init__(self, upstream):
        self.client = httpx.Client(base_url=upstream, timeout=300, trust_env=False)
        self.calls = []
        self.fault = lambda call: None
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            def relay(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                headers = {
                    key: self.headers[key] for key in ("Authorization", "Content-Type") if key in self.headers
                }
                proxy.calls.append(call := Call(self.command, self.path, headers, body))
                response = proxy.fault(call) or proxy.forward(call)
                if response is HANG_UP:
                    return
                with suppress(ConnectionError):  # The caller was killed meanwhile.
                    self.send_response(response.status_code)
                    for key in {"Content-Type", "Location"}:
                        if key in response.headers:
                            self.send_header(key, response.headers[key])
                    self.end_headers()
                    self.wfile.write(response.content)

            do_GET = do_POST = do_PATCH = do_DELETE = relay

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, daemon=True).start()

    def forward(self, call):
        return self.client.request(call.method, call.path, headers=call.headers, content=call.body)

    def close(self):
        self.server.shutdown()
        self.server.server_close()
