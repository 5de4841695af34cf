import time


def wait_until(condition, what, timeout=60):
    """Returns the first true value of condition(). The timeout only ends a hang, so keep it generous."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < timeout, f"waited {timeout} s for {what}"
        time.sleep(min(max(0.05, waited / 20), 1))
    return value
