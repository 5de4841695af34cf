"""Usage: tally.py (JUNIT_REPORT EXIT_STATUS)...

Prints the total of several test runs, and exits with 1 unless all went well.
"""

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    tags = {child.tag for child in case}
    if tags & {"failure", "error"}:
        return "failed"
    return "skipped" if "skipped" in tags else "passed"


def count(report: Path, status: int) -> Counter[str]:
    cases = ElementTree.parse(report).iter("testcase") if report.exists() else iter(())
    counts = Counter(outcome(case) for case in cases)
    # A run that crashed, or that tested nothing, may have no failed case to show for it.
    if not counts["failed"] and (status != 0 or not counts["passed"]):
        counts["failed"] = 1
    return counts


def main(args: list[str]) -> int:
    total: Counter[str] = Counter()
    for report, status in zip(args[::2], args[1::2], strict=True):
        total += count(Path(report), int(status))
    print(f"{total['passed']} passed, {total['failed']} failed, {total['skipped']} skipped")
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
