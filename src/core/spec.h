/* Checks what a caller asks of a sandbox against the limits of lifecycle.h. For the files of src/core. */
#pragma once

#include "core/lifecycle.h"

/* The row of a new sandbox, in the state CREATING. */
SandboxRow *spec_to_row(Core *core, const Ctx *ctx, const Caller *caller, const SandboxSpec *spec,
                        GError **error);
bool spec_check_metadata(json_t *metadata, GError **error);

/* The variables that spec_to_row() sealed into the row, packed as a StringList is. */
GBytes *spec_open_env(Core *core, const Ctx *ctx, const SandboxRow *row, GError **error);
