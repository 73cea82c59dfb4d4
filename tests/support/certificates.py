"""A small certificate authority."""

import ipaddress
from datetime import datetime, timedelta, timezone

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

_ORGANIZATION = x509.NameOID.ORGANIZATION_NAME


class Authority:
    def __init__(self, folder, name, parent=None):
        self._folder, self._name, self._key = folder, _name(name), _new_key()
        self.certificate = folder / f"{name}.pem"
        may_issue = x509.BasicConstraints(True, None)
        (parent or self)._sign(self.certificate, self._name, self._key, may_issue)

    def issue(self, name, host="127.0.0.1", password=None, has_common_name=True):
        """The files of a new certificate and of its key."""
        key, path = _new_key(), self._folder / f"{name}.pem"
        is_ip = host[0].isdigit()
        subject = x509.IPAddress(ipaddress.ip_address(host)) if is_ip else x509.DNSName(host)
        owner = _name(name, x509.NameOID.COMMON_NAME if has_common_name else _ORGANIZATION)
        self._sign(path, owner, key, x509.SubjectAlternativeName([subject]))
        cipher = password and serialization.BestAvailableEncryption(password.encode())
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
        key_path = path.with_suffix(".key")
        key_path.write_bytes(key.private_bytes(*form, cipher or serialization.NoEncryption()))
        return path, key_path

    def _sign(self, path, subject, key, extension):
        now, day = datetime.now(timezone.utc), timedelta(days=1)
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), serial, now - day, now + day
        )
        certificate = builder.add_extension(extension, False).sign(self._key, hashes.SHA256())
        path.write_bytes(certificate.public_bytes(serialization.Encoding.PEM))


def _name(text, kind=x509.NameOID.COMMON_NAME):
    return x509.Name([x509.NameAttribute(kind, text)])


def _new_key():
    return rsa.generate_private_key(65537, 2048)
