/* Tests the boundary of this host's sandboxes, as docs/verify.md describes. */
#pragma once

#include "base/ctx.h"
#include "base/progress.h"
#include "core/config.h"
#include "gateway/policy.h"
#include "verify/island.h"

/* Does what needs the real network: builds the images, if the cache lacks them. */
bool verify_prepare(const Config *config, const Ctx *ctx, const Progress *progress, GError **error);

/* Gives the report, whatever it found; an error means that the checks could not be run. `config` is changed
 * into the private server's, and `policy` is the operator's. It leaves no sandbox and no file behind. */
json_t *verify_run(const Island *island, Config *config, const Policy *policy, const Ctx *ctx,
                   const Progress *progress, GError **error);
