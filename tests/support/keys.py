"""Tokens and certificates for the tests."""

import ssl
import subprocess

# By name: the scopes and the prefix.
TOKENS = {
    "reader": ("read", ""),
    "writer": ("write", ""),
    "both": ("read,write", ""),
    "root": ("admin", ""),
    "team": ("admin", "team/"),
}


def secret(name):
    return f"secret-{name}-0123456789abcdef"


def token_lines(tokens=TOKENS):
    return "".join(f"{n} {scopes} {secret(n)} {prefix}\n" for n, (scopes, prefix) in tokens.items())


def make_certificate(folder, name, subject="IP:127.0.0.1,DNS:localhost"):
    """Writes a self-signed NAME.pem and NAME.key."""
    certificate, key = folder / f"{name}.pem", folder / f"{name}.key"
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    command = ["openssl", "req", *options.split()]
    command += ["-subj", f"/CN={name}", "-addext", f"subjectAltName={subject}"]
    subprocess.run([*command, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    return certificate, key


def trusting(certificate):
    return ssl.create_default_context(cafile=certificate)
