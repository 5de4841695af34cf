import os
import time

# Multiplies every timeout. An emulated host is this much slower.
PATIENCE = 10 if "BERTH_TEST_IMPORTED" in os.environ else 1


def wait_until(condition, what, timeout=60):
    """Returns the first true value of condition(). The timeout only ends a hang, so keep it generous."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < timeout * PATIENCE, f"waited {waited:.0f} s for {what}"
        time.sleep(min(max(0.05, waited / 20), 1))
    return value
