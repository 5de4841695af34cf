import subprocess


def make_certificate(directory):
    """The paths of a new self-signed certificate for 127.0.0.1, and of its key."""
    cert, key = directory / "cert.pem", directory / "key.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=berth"
    extension = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run(
        [*request.split(), *extension, "-keyout", key, "-out", cert], check=True, capture_output=True
    )
    return cert, key
