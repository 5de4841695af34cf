/* Running a program that wraps or unwraps a key. docs/keys.md has the protocol. */
#pragma once

#include "keys/provider.h"

#include <sysexits.h>

#define KEY_COMMAND_REVOKED EX_NOPERM

/* Runs `program` with `lead` and then the protocol's three arguments. *status is its exit status, if it ran
 * to its end. */
GBytes *key_command_run(const Ctx *ctx, const char *program, const char *const *lead, const char *verb,
                        const KeyUse *use, GBytes *input, int *status, GError **error);
