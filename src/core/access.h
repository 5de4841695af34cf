/* The tokens that stand in for an API key towards one sandbox. They are derived from its id and its
 * organization's key, so nothing is stored, they survive a pause and a rollback, and a fork has its own. */
#pragma once

#include "base/crypto.h"
#include "catalog/sandboxes.h"
#include "core/core.h"

typedef struct {
    Caller caller;
    Uuid sandbox;
    DigestText token;         /* for its commands and files */
    DigestText traffic_token; /* for its ports */
    char template_name[128];
    bool takes_calls; /* it runs, or a call would wake it */
    Terms terms;
} Access;

/* A token's first half is its sandbox's id. This checks nothing, and gives nil for text of another form. */
Uuid access_token_sandbox(const char *token);

bool access_of_row(Core *core, const Ctx *ctx, const SandboxRow *row, Access *access, GError **error);
/* Of any organization. Fails with NOT_FOUND. */
bool access_find(Core *core, const Ctx *ctx, const Uuid *sandbox, Access *access, GError **error);
/* The first sandbox that `matches` accepts, if any. */
bool access_search(Core *core, const Ctx *ctx, bool (*matches)(void *data, const Access *access), void *data,
                   Access *access);
