import time


def wait_until(condition, what, timeout=60):
    """Returns the first true value of condition(). The timeout only ends a hang, so keep it generous."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.05)
    return value
