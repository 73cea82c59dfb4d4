"""Against a stand-in name server that speaks TLS."""

import socketserver
import ssl
import threading
from contextlib import suppress
from datetime import datetime, timedelta, timezone

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from txrocket import Credentials, Tls, Unanswered, blocking
from txrocket.wire.frames import RESPONSE, FrameDecoder, encode_frame, response
from txrocket.wire.signing import signature


@pytest.fixture
def pem(tmp_path):
    """A self-signed certificate for localhost, with its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(timezone.utc)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "localhost")])
    day = timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    encoding, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    path = tmp_path / "localhost.pem"
    private = key.private_bytes(encoding, serialization.PrivateFormat.PKCS8, plain)
    path.write_bytes(certificate.public_bytes(encoding) + private)
    return path


@pytest.fixture
def server(pem):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)

    def answer(connection, *_):
        with suppress(OSError), context.wrap_socket(connection, server_side=True) as secure:
            for request in FrameDecoder().feed(secure.recv(65536)):
                server.requests.append(request)
                reply = response(b'{"topicList":["Orders"]}')
                reply.opaque, reply.flag = request.opaque, RESPONSE
                secure.sendall(encode_frame(reply))
                secure.recv(1)

    with socketserver.TCPServer(("127.0.0.1", 0), answer) as server:
        server.requests, server.address = [], f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def topics(server, **options):
    with blocking.Admin(server.address, **options) as admin:
        return admin.topics()


def test_a_trusted_server_of_the_expected_name_gets_signed_requests(server, pem):
    tls, credentials = Tls(ca_file=pem, server_name="localhost"), Credentials("key", "secret")
    assert topics(server, tls=tls, credentials=credentials) == ["Orders"]
    [request] = server.requests
    assert request.fields == {"AccessKey": "key", "Signature": signature(request, "secret")}


def test_an_unknown_issuer_or_another_name_gets_nothing(server, pem):
    for tls in (Tls(server_name="localhost"), Tls(ca_file=pem)):
        with pytest.raises(Unanswered, match=r"(?i)certificate|verif"):
            topics(server, tls=tls)
    assert server.requests == []


def test_checking_can_be_turned_off(server):
    assert topics(server, tls=Tls(verify=False)) == ["Orders"]
