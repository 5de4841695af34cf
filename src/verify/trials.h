/* Has guests make the attempts of rules.h, and judges them by what the mocks saw. */
#pragma once

#include "gateway/policy.h"
#include "verify/rig.h"

/* `sandbox` is the main one, created with rules_policy(). It is left running. */
bool trials_run(Rig *rig, const char *sandbox, const Policy *operators, json_t *report, GError **error);
