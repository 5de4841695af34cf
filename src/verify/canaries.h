/* Looks for the secret's value, and for a file of the data directory, wherever they must not be. Each search
 * has a twin: it must find something else that was put there. */
#pragma once

#include "verify/rig.h"

/* `sandbox` is running, and has been lent the secret. */
bool canaries_check(Rig *rig, const char *sandbox, json_t *report, GError **error);
