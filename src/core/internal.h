/* The parts of a Core, for the files of src/core alone. All are set by core_open() and never change. */
#pragma once

#include "base/thread.h"
#include "catalog/catalog.h"
#include "core/core.h"
#include "store/keyring.h"

struct Core {
    const Config *config;
    Catalog *catalog;
    Keyring *keyring;
    struct OrgKeys *org_keys;
    struct Idempotency *idempotency;
    const char *node;

    /* Background work runs in `workers` under `ctx`, which ends when the core closes. */
    ThreadGroup *workers;
    Latch *closing;
    Ctx ctx;
};
