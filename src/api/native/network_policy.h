#pragma once

#include "api/native/fields.h"

/* Nothing gets out of a sandbox, so this accepts only a `network_policy` in `body` that says the same, or
 * none. Unlike elsewhere, an unknown field is refused: a misspelt rule must not pass for one in force. */
bool network_policy_check(const json_t *body, GError **error);
