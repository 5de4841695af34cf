"""A pytest plugin by which several runs share out the test files: each takes the next that is still free.

They are whole processes, and not pytest-xdist's workers, since a run can enter its own user namespace
only while it has one thread."""

from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption("--share", type=Path, metavar="DIR", help="an empty directory, the same for each run")


def claim(directory, file):
    try:
        (directory / file.name).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def claimed_items(directory, items):
    ours = {}
    for item in items:
        if item.path not in ours:
            ours[item.path] = claim(directory, item.path)
        if ours[item.path]:
            yield item


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session):
    directory = session.config.option.share
    if not directory or session.testsfailed:
        return None
    items = claimed_items(directory, session.items)
    item = next(items, None)
    while item:
        following = next(items, None)
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        item = following
    return True
