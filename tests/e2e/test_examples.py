"""The programs in examples/. The one that draws a chart is run with the tests of the code interpreter."""

import e2b
from harness.examples import example


def test_hidden_key(e2b_server, network):
    origin = network.origin("api.example.test", handler=lambda request: dict(request.headers))
    echoed = example("hidden_key.py", f"{origin.url}/v1/me", API_KEY="the-real-key-0123456789")
    assert [request.headers["Authorization"] for request in origin.requests] == [
        "Bearer the-real-key-0123456789"
    ]
    assert "Authorization" in echoed and "the-real-key" not in echoed


def test_three_fixes(e2b_server):
    before = {each.sandbox_id for each in e2b.Sandbox.list().next_items()}
    verdicts = [line.partition(": ")[2] for line in example("three_fixes.py").splitlines()]
    (kept,) = {each.sandbox_id for each in e2b.Sandbox.list().next_items()} - before
    with e2b.Sandbox.connect(kept) as fork:
        assert verdicts == ["fails", f"passes, kept as {kept}", "fails"]
        assert "year % 400 == 0 or" in fork.files.read("leap.py")
