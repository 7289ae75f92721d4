"""A loopback server that stands in front of a real MLflow, to count, refuse, cut or rewrite requests."""

import datetime
import http.client
import ipaddress
import json
import ssl
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

# As a handler's result: close the connection without an answer.
HANG_UP = None


@dataclass
class Request:
    method: str
    target: str
    headers: dict
    body: bytes

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query))

    @property
    def json(self):
        return json.loads(self.body)


def forward(request, server, target=None):
    """The real server's status and body."""
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=120)
    headers = {name: value for name, value in request.headers.items() if name != "host"}
    try:
        connection.request(request.method, target or request.target, request.body, headers)
        response = connection.getresponse()
        return response.status, response.read()
    except (OSError, http.client.HTTPException):
        return HANG_UP
    finally:
        connection.close()


class Gateway(ThreadingHTTPServer):
    """`handle` turns a request into a status, a body (bytes, or a value for JSON) and perhaps headers."""

    request_queue_size = 64

    def __init__(self, handle, certificate=None, asks_for_certificate=False):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.handle = handle
        self.requests = []
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"{'https' if certificate else 'http'}://{self.host}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate.identity)
            if asks_for_certificate:
                context.verify_mode = ssl.CERT_REQUIRED
                context.load_verify_locations(certificate.authority)
            self.socket = context.wrap_socket(self.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        length = int(headers.get("content-length", 0))
        request = Request(self.command, self.path, headers, self.rfile.read(length))
        self.server.requests.append(request)
        answer = self.server.handle(request) if len(request.body) == length else HANG_UP
        if answer is HANG_UP:
            self.close_connection = True
            return
        status, body, *more = answer
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(*more)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    do_DELETE = do_GET = do_PATCH = do_POST = do_PUT = respond

    def handle(self):
        try:
            super().handle()
        except OSError:
            self.close_connection = True

    def log_message(self, *_):
        pass


class Certificate:
    """A private authority, and a certificate with its key for 127.0.0.1, as PEM files."""

    def __init__(self, folder):
        from cryptography import x509
        from cryptography.hazmat.primitives import hashes, serialization
        from cryptography.hazmat.primitives.asymmetric import ec

        signer, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        now, day = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(days=1)

        def issue(name, owner, extension):
            issuer, subject = (x509.Name.from_rfc4514_string(f"CN={own}") for own in ("authority", name))
            serial = x509.random_serial_number()
            draft = x509.CertificateBuilder(issuer, subject, owner.public_key(), serial, now - day, now + day)
            signed = draft.add_extension(extension, critical=False).sign(signer, hashes.SHA256())
            return signed.public_bytes(serialization.Encoding.PEM)

        loopback = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
        secret = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        self.authority, self.identity = folder / "authority.pem", folder / "identity.pem"
        self.authority.write_bytes(issue("authority", signer, x509.BasicConstraints(True, None)))
        self.identity.write_bytes(issue("loopback", key, loopback) + secret)
