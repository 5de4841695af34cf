"""What is installed in a guest so that it trusts its gateway. test_clients.py runs the programs."""

import json
import re
import sqlite3
import ssl

import pytest
from cryptography import x509
from harness.network import Authority, Network

ROOTS, BUNDLE = "/etc/berth/roots.pem", "/etc/ssl/certs/ca-certificates.crt"
FEDORA_BUNDLE = "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem"


def certificates(sandbox, path):
    return re.findall(r"-----BEGIN.*?END CERTIFICATE-----\n", sandbox.read(path).decode(), re.DOTALL)


def assert_trusts(sandbox, bundle=BUNDLE):
    """Each of the roots once, and public ones beside them."""
    found = certificates(sandbox, bundle)
    assert [found.count(root) for root in certificates(sandbox, ROOTS)] == [1, 1]
    assert len(found) > 50


def reboot(sandbox):
    sandbox.act("rollback", snapshot_id=sandbox.checkpoint(memory=False), memory=False)


def test_the_roots_are_the_installations_and_the_operators(sandbox):
    own, operators = certificates(sandbox, ROOTS)
    assert "Berth" in x509.load_pem_x509_certificate(own.encode()).subject.rfc4514_string()
    assert operators == Network.authority.pem
    assert_trusts(sandbox)
    sandbox.sh(f"openssl verify -x509_strict -no-CAfile -no-CAstore -CApath /etc/ssl/certs {ROOTS}")
    policy = json.loads(sandbox.read("/etc/chromium/policies/managed/berth.json"))
    assert policy == {"CACertificates": ["".join(pem.splitlines()[1:-1]) for pem in (own, operators)]}


def test_each_home_has_a_database_for_chromium(sandbox):
    owners = sandbox.sh(
        "sudo stat -c %U /root/.pki/nssdb/cert9.db /etc/skel/.pki ~/.pki ~/.pki/nssdb/cert9.db"
    )
    assert owners.split() == ["root", "root", "user", "user"]
    database = sqlite3.connect(":memory:")
    database.deserialize(sandbox.read("~/.pki/nssdb/cert9.db"))
    stored = [der for (der,) in database.execute("SELECT a11 FROM nssPublic WHERE a11 NOTNULL ORDER BY id")]
    assert stored == [ssl.PEM_cert_to_DER_cert(pem) for pem in certificates(sandbox, ROOTS)]


@pytest.mark.parametrize("through", ["sh -c", "sudo sh -c", "sudo env -i su - user -c"])
def test_every_user_gets_the_variables(sandbox, through):
    result = sandbox.exec(*through.split(), "echo $SSL_CERT_FILE $NODE_EXTRA_CA_CERTS")
    assert (result["stdout"], result["stderr"]) == (f"{BUNDLE} {ROOTS}\n", "")


def test_a_users_own_variables_win(new_sandbox):
    box = new_sandbox(env={"SSL_CERT_FILE": "/mine"})
    script = """sudo sh -lc 'echo "$SSL_CERT_FILE,$JAVA_TOOL_OPTIONS"'"""
    assert box.sh(script, env={"JAVA_TOOL_OPTIONS": ""}) == "/mine,\n"


def test_the_roots_outlive_a_rebuild_of_the_bundle(fresh_sandbox):
    """With one public root left, since each takes the tool several processes."""
    keep_one = "grep -m1 ^mozilla /etc/ca-certificates.conf >/tmp/one; cp /tmp/one /etc/ca-certificates.conf"
    fresh_sandbox.sh(f"{keep_one}; rm /etc/ssl/certs/*; update-ca-certificates", user="root")
    found = certificates(fresh_sandbox, BUNDLE)
    assert len(found) == 3
    assert set(certificates(fresh_sandbox, ROOTS)) < set(found)


def test_a_boot_gives_roots_to_an_image_that_has_none_whatever_is_in_the_way(fresh_sandbox):
    obstacles = "rm -r /etc/chromium /etc/profile.d; mkfifo /etc/chromium; ln -s profile.d /etc/profile.d"
    fresh_sandbox.sh(f"rm -r /etc/ssl /etc/berth /usr/local/share; {obstacles}", user="root")
    fresh_sandbox.sh("rm -r .pki; ln -s /srv .pki")
    reboot(fresh_sandbox)
    assert fresh_sandbox.sh("ls -A /srv") == ""
    assert_trusts(fresh_sandbox)
    assert fresh_sandbox.sh("echo $SSL_CERT_FILE") == f"{BUNDLE}\n"


@pytest.mark.slow
def test_a_second_boot_writes_nothing(fresh_sandbox):
    look = "find /etc/ssl /etc/berth /etc/opt /etc/*.d/berth* /usr/local/share -printf '%p %i %C@\n' | sort"
    fresh_sandbox.sh("echo mine >>/etc/berth/cacerts", user="root")
    before = fresh_sandbox.sh(look, user="root")
    reboot(fresh_sandbox)
    assert fresh_sandbox.sh(look, user="root") == before


@pytest.mark.slow
def test_fedoras_layout_is_followed(fresh_sandbox):
    fresh_sandbox.sh(
        f"""set -e; mkdir -p /etc/pki/tls/certs /etc/pki/ca-trust/source/anchors $(dirname {FEDORA_BUNDLE})
        cat /usr/share/ca-certificates/mozilla/* >{FEDORA_BUNDLE}
        ln -s {FEDORA_BUNDLE} /etc/pki/tls/certs/ca-bundle.crt
        rm -r /etc/ssl/certs; ln -s ../pki/tls/certs /etc/ssl/certs""",
        user="root",
    )
    reboot(fresh_sandbox)
    for bundle in (BUNDLE, FEDORA_BUNDLE):
        assert_trusts(fresh_sandbox, bundle)
    fresh_sandbox.sh(f"test -L {BUNDLE} -a -L /etc/pki/tls/certs/ca-bundle.crt")
    anchor = certificates(fresh_sandbox, "/etc/pki/ca-trust/source/anchors/berth.crt")
    assert anchor == certificates(fresh_sandbox, ROOTS)[:1]


@pytest.mark.slow
def test_a_full_disk_still_boots(server, new_sandbox):
    box = new_sandbox()
    fill = "fallocate -l $(($(stat -fc '(%f - 4200) * %S' /))) /big; cat /dev/zero >/rest; true"
    box.sh(f"rm /etc/berth/cacerts; {fill}", user="root")
    reboot(box)
    assert "cannot write /etc/berth/cacerts: No space left" in server.log()
    assert box.sh("echo $SSL_CERT_FILE") == f"{BUNDLE}\n"


@pytest.mark.slow
def test_new_roots_replace_the_old_in_bases_and_at_a_boot(new_server, tmp_path):
    server = new_server(pool_size=0)
    old = server.create()
    newer = Authority(tmp_path, "Newer")
    server.restart(egress_ca_file=newer.path)
    reboot(old)
    for box in (old, server.create()):
        assert certificates(box, ROOTS)[1] == newer.pem
        assert_trusts(box)
        assert Network.authority.pem not in certificates(box, BUNDLE)
