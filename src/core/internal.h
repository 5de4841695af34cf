/* The parts of a Core, for the files of src/core alone. All are set by core_open() and never change. */
#pragma once

#include "base/thread.h"
#include "catalog/catalog.h"
#include "core/core.h"
#include "store/keyring.h"

struct Core {
    const Config *config;
    int lock_fd;
    Catalog *catalog;
    Keyring *keyring;
    struct OrgKeys *org_keys;
    struct Idempotency *idempotency;
    const char *node;
    struct Admission *admission;
    struct Sandboxes *sandboxes;
    struct Machines *machines;
    struct Bases *bases;
    struct Pools *pools;
    struct Housekeeping *housekeeping;

    /* Background work runs in `workers` under `ctx`, which ends when the core closes. */
    ThreadGroup *workers;
    Latch *closing;
    Ctx ctx;
};
