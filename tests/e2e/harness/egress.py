"""Writes network policies, and looks at what gets out under them."""

from .client import expect
from .waiting import wait_until

# Holds a connection open, and notes in files that it has it and that it has lost it.
HOLD = """exec 3<>/dev/tcp/{host}/{port} && echo hi >&3 && read -r <&3 && touch /tmp/{host}.open
read -r <&3; touch /tmp/{host}.closed"""


def allowing(*hosts, ports=None, **fields):
    """A host may be a name, "*.zone" or "@profile"."""
    kinds = {"*": "wildcard_domain", "@": "profile"}
    rules = [{kinds.get(host[0], "domain"): host.removeprefix("@")} for host in hosts]
    return {"egress": {"allow": [rule | {"ports": ports} if ports else rule for rule in rules]}, **fields}


def lending(secret, *hosts):
    headers = {"Authorization": f"Bearer ${{secret.{secret}}}"}
    return allowing(*hosts, credentials=[{"host": host, "headers": headers} for host in hosts])


def statuses(sandbox, *urls):
    """Of a GET of each, by one curl. It is spared the reading of the whole bundle of roots."""
    fetches = [word for url in urls for word in ("-o", "/dev/null", url)]
    result = sandbox.exec("curl", "-sg", "--cacert", "/etc/berth/roots.pem", "-w", "%{http_code} ", *fetches)
    return list(map(int, result["stdout"].split()))


def log(sandbox, **params):
    return sandbox.api.list_all(f"{sandbox.path}/egress", **params)


def policy_of(sandbox):
    return expect(sandbox.api.get(f"{sandbox.path}/network_policy"))


def in_background(sandbox, script):
    sandbox.exec("sh", "-c", 'setsid bash -c "$0" >/dev/null 2>&1 </dev/null &', script)


def has_file(sandbox, path):
    return sandbox.api.post(f"{sandbox.path}/files:stat", json={"path": path}).status_code == 200


def hold_open(sandbox, host, port):
    """To a server that echoes."""
    in_background(sandbox, HOLD.format(host=host, port=port))
    wait_until(lambda: has_file(sandbox, f"/tmp/{host}.open"), f"a connection to {host}")
